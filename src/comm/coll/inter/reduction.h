#pragma once

#include <optional>

#include "comm/coll/collectives.h"
#include "comm/net/group_link.h"

// These reduce in rank order within each node, and then in node order.
namespace shoal::comm::inter {

void reduce(Collectives& all, const GroupLink& group_link, const View& in, const View& out, Op op,
            std::optional<int> root);

void reduce_scatter(Collectives& all, const GroupLink& group_link, const View& in, const View& out,
                    const Blocks& blocks, Op op);

}  // namespace shoal::comm::inter
