#pragma once

#include "comm/nodes/crossing.h"
#include "comm/pipeline.h"

// The collectives in which every node has something for every other. Each goes inside the node,
// between the nodes' agents, and inside the node again, with several rounds in flight.
namespace shoal::comm::across {

/// Reduces in rank order within each node, and then in node order. The crossing has the same root.
void reduce(Crossing& crossing, const View& data, Op op, std::optional<int> root);

void reduce_scatter(Crossing& crossing, const View& in, const View& out, const Blocks& blocks,
                    Op op);

void all_gather(Crossing& crossing, const View& in, const View& out, const Blocks& blocks);

}  // namespace shoal::comm::across
