#pragma once

#include <optional>

#include "comm/channel.h"
#include "comm/pipeline.h"
#include "comm/view.h"

// The collectives that combine elements, always in rank order. Arguments have been checked.
namespace shoal::comm {

/// Reduces `data` in place: on `root`, or without one on every rank.
void reduce(Channel& channel, const View& data, Op op, std::optional<int> root);

/// Rank r's `out` receives the reduction of block r of all ranks' `in`.
void reduce_scatter(Channel& channel, const View& in, const View& out, const Blocks& blocks, Op op);

}  // namespace shoal::comm
