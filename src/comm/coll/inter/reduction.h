#pragma once

#include <optional>

#include "comm/coll/inter/net_call.h"
#include "comm/core/blocks.h"

namespace shoal::comm::inter {

/// Reduces in rank order within each node, and then in node order. The call has the same root.
void reduce(NetCall& net_call, const View& in, const View& out, Op op, std::optional<int> root);

void reduce_scatter(NetCall& net_call, const View& in, const View& out, const Blocks& blocks,
                    Op op);

}  // namespace shoal::comm::inter
