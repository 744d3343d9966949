#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "sched/lane.h"
#include "sched/model/simulation.h"

namespace shoal::sched {

/// Turns a simulation's runs into lanes. Only items that are long enough to see get a step each.
class LaneBuilder {
 public:
  /// `extent` is about the makespan. `costs` must outlive it.
  LaneBuilder(const Costs& costs, std::uint64_t workers, ChunkOverhead chunk_overhead,
              double extent);

  void add(const ChunkRun& run);
  [[nodiscard]] std::vector<Lane> lanes() && { return std::move(lanes_); }

 private:
  void add_chunk(const ChunkRun& run, double start);
  [[nodiscard]] Span piece(std::uint64_t first, std::uint64_t items, double start) const;

  const Costs& costs_;
  ChunkOverhead chunk_overhead_;
  std::vector<Lane> lanes_;
  double resolution_;
};

}  // namespace shoal::sched
