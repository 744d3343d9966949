#pragma once

#include <optional>

#include "comm/coll/inter/net_call.h"
#include "comm/core/blocks.h"

namespace shoal::comm::across {

/// Reduces in rank order within each node, and then in node order. The crossing has the same root.
void reduce(Crossing& crossing, const View& data, Op op, std::optional<int> root);

void reduce_scatter(Crossing& crossing, const View& in, const View& out, const Blocks& blocks,
                    Op op);

}  // namespace shoal::comm::across
