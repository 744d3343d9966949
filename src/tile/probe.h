#pragma once

#include <cstdint>
#include <limits>

#include "tile/planner.h"

namespace shoal::tile {

/// Settles a tile size by timing a job's own tiles. From the proposal it halves the size for as
/// long as that pays, and if it never did, doubles it.
class Probe {
 public:
  /// It tries no size below `least_bytes`.
  Probe(Proposal proposal, std::uint64_t least_bytes);

  /// For the next tile.
  [[nodiscard]] std::uint64_t size() const { return size_; }
  [[nodiscard]] bool is_settled() const { return is_settled_; }
  /// The fastest so far.
  [[nodiscard]] std::uint64_t best() const { return best_; }
  /// Of a whole tile of size().
  void record(double seconds_per_byte);

 private:
  /// Settles, unless what the doubling up to the best size has gained promises more.
  void grow_if(double last_gain);

  static constexpr double unknown = std::numeric_limits<double>::infinity();

  std::uint64_t smallest_;
  std::uint64_t first_;
  std::uint64_t limit_;
  std::uint64_t size_ = first_;
  std::uint64_t best_ = first_;
  double time_ = unknown;
  double best_time_ = unknown;
  int samples_ = 0;
  bool is_settled_ = false;
};

}  // namespace shoal::tile
