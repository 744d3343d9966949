#pragma once

#include <optional>

#include "comm/coll/intra/pipeline.h"
#include "comm/core/view.h"
#include "comm/shm/channel.h"

// The collectives that combine elements, always in rank order. Arguments have been checked.
namespace shoal::comm {

/// Reduces `in` into `out`, which may be the same: on `root`, or without one on every rank.
void reduce(Channel& channel, const View& in, const View& out, Op op, std::optional<int> root);

/// Rank r's `out` receives the reduction of block r of all ranks' `in`.
void reduce_scatter(Channel& channel, const View& in, const View& out, const Blocks& blocks, Op op);

}  // namespace shoal::comm
