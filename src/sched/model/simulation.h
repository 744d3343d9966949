#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "sched/costs.h"
#include "sched/lane.h"

// The distribution model: items go out in order, in chunks, each to the first free worker.
namespace shoal::sched {

/// The seconds that a worker spends beside the items' costs.
struct ChunkOverhead {
  double per_chunk = 0;
  double per_item = 0;

  [[nodiscard]] double of_chunk(std::uint64_t items) const {
    return per_chunk + (per_item * static_cast<double>(items));
  }
};

/// A chunk, or several in a row of one worker that are alike in size and in their items' costs.
struct ChunkRun {
  std::uint64_t worker = 0;
  std::uint64_t first = 0;  ///< Of the first chunk's items.
  std::uint64_t items = 0;  ///< Of each chunk.
  double start = 0;
  std::uint64_t repeats = 1;
};

/// Without a `size`, the workers choose and steal chunks as the pool's do. `visit`, if given, gets
/// each worker's runs in their order. Stretches of equal costs are passed over in a few steps.
Totals simulate(const Costs& costs, std::uint64_t workers, std::optional<std::uint64_t> size,
                ChunkOverhead chunk_overhead = {},
                const std::function<void(const ChunkRun&)>& visit = {});

/// What simulate() gives for items that cost 1 each and no overhead, in constant time.
Totals even_totals(std::uint64_t items, std::uint64_t workers, std::uint64_t size);

}  // namespace shoal::sched
