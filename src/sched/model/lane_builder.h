#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "sched/lane.h"
#include "sched/model/simulation.h"

namespace shoal::sched {

/// Turns a simulation's stints into lanes. Only items that are long enough to see get a step each.
class Sketch {
 public:
  /// `extent` is about the makespan. `costs` must outlive it.
  Sketch(const Costs& costs, std::uint64_t workers, Toll toll, double extent);

  void add(const Stint& stint);
  [[nodiscard]] std::vector<Lane> lanes() && { return std::move(lanes_); }

 private:
  void add_chunk(const Stint& stint, double start);
  [[nodiscard]] Span piece(std::uint64_t first, std::uint64_t items, double start) const;

  const Costs& costs_;
  Toll toll_;
  std::vector<Lane> lanes_;
  double resolution_;
};

}  // namespace shoal::sched
