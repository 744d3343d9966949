#pragma once

#include <cstdint>
#include <limits>

#include "tile/planner.h"

namespace shoal::tile {

/// Settles a tile size by timing a job's own tiles. It climbs from a size that suits L2 to the
/// proposal, unless speed falls off on the way. If the best size is at either end of that climb, it
/// goes on past that end for as long as that pays.
class Probe {
 public:
  /// It tries no size below `least_bytes`.
  Probe(Proposal proposal, std::uint64_t least_bytes);

  /// For the next tile.
  [[nodiscard]] std::uint64_t size() const { return size_; }
  [[nodiscard]] bool is_settled() const { return is_settled_; }
  /// The largest that is about as fast as any so far.
  [[nodiscard]] std::uint64_t best() const { return best_; }
  /// Of a whole tile of size().
  void record(double seconds_per_byte);

 private:
  void climb(double time);
  /// Settles, unless the best size is the smallest that it has tried, and can be halved.
  void shrink_if(bool is_lowest);
  /// Settles, unless what the doubling up to the best size has gained promises more.
  void grow_if(double last_gain);

  static constexpr double unknown = std::numeric_limits<double>::infinity();

  std::uint64_t smallest_;
  std::uint64_t proposed_;
  std::uint64_t limit_;
  std::uint64_t first_;
  std::uint64_t size_ = first_;
  std::uint64_t best_ = first_;
  double time_ = unknown;
  double last_time_ = unknown;  ///< Of the size before.
  double least_time_ = unknown;
  int samples_ = 0;
  bool is_settled_ = false;
};

}  // namespace shoal::tile
