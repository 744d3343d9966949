#pragma once

#include <cstdint>
#include <utility>
#include <vector>

namespace shoal::sched {

/// How many items of a stream may be read before their results are used: enough to keep the workers
/// busy, and fewer if items or results are large.
class ReadAhead {
 public:
  /// Counts a finished item, with the bytes of its input and its result.
  void record(std::uint64_t bytes);
  /// Counts a large result until it is used, which `place` others are before it.
  void hold(std::uint64_t place, std::uint64_t bytes);
  /// Tells it how many results have been used by `now`, in seconds.
  void note_use(std::uint64_t used, double now);

  /// That keep the workers busy.
  static std::uint64_t fewest_items(std::uint64_t workers, std::uint64_t chunk);

  [[nodiscard]] std::uint64_t finished() const { return finished_; }
  [[nodiscard]] std::uint64_t used() const { return used_; }

  /// While results are being used.
  [[nodiscard]] std::uint64_t items(std::uint64_t workers, std::uint64_t chunk) const;
  /// At most, which depends on their bytes alone.
  [[nodiscard]] std::uint64_t most_items(std::uint64_t workers, std::uint64_t chunk) const;
  /// Whether the results that wait are too large, whatever the recent ones were like.
  [[nodiscard]] bool is_full(std::uint64_t workers, std::uint64_t chunk) const;
  /// Whether results lie unused: nobody reads them, or the reader awaits a slow item before them.
  [[nodiscard]] bool is_stalled(double now, bool is_awaited) const;

 private:
  std::uint64_t finished_ = 0;
  std::uint64_t recent_bytes_ = 1;  ///< The largest, fading with each later item.
  std::vector<std::pair<std::uint64_t, std::uint64_t>> held_;  ///< A heap of places and bytes.
  std::uint64_t held_bytes_ = 0;
  std::uint64_t used_ = 0;
  double used_at_ = 0;
  std::uint64_t used_by_period_ = 0;
  double period_start_ = 0;
  std::uint64_t used_in_last_period_ = 0;
};

}  // namespace shoal::sched
