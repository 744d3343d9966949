#include "pool/worker/stopwatch.h"

#include <algorithm>

namespace shoal::pool {
namespace {

constexpr double tiny_seconds = 2e-6;
constexpr std::uint32_t most_skips = 127;

}  // namespace

void Stopwatch::open_chunk(double now) {
  lap_ = {.since = now, .start = now, .opens_chunk = true};
  stop_skimming();
}

sched::Lap Stopwatch::take_lap(std::uint64_t index, bool closes_chunk) {
  sched::Lap lap = lap_;
  const std::uint64_t ticks = os::ticks();
  lap.index = index;
  lap.done = os::now();
  lap.closes_chunk = closes_chunk;
  if (skips_left_ > 0) {
    // The item that ended the skimming has its share of the ticks.
    const double share = static_cast<double>(ticks - last_ticks_) /
                         static_cast<double>(std::max<std::uint64_t>(ticks - first_ticks_, 1));
    lap.busy = (lap.done - lap.since) * std::min(share, 1.0);
    lap.start = lap.done - lap.busy;
  }
  if (lap.skipped > 0) {
    // They may be like the item before them, or do more work beside the same overhead.
    const double each = std::max(lap.start - lap.since, 0.0) / lap.skipped;
    lap.skipped_cost = static_cast<float>(std::max(std::min(each, last_busy_), each - overhead_));
  } else if (skips_left_ == 0) {
    overhead_ = lap.done - lap.since - lap.busy;
  }
  last_busy_ = lap.busy;
  lap_ = {.since = lap.done, .start = lap.done};
  const double period = (lap.done - lap.since) / (lap.skipped + 1);
  skips_left_ = std::max(lap.busy, period) < tiny_seconds ? most_skips : 0;
  first_ticks_ = last_ticks_ = ticks;
  return lap;
}

}  // namespace shoal::pool
