#include "pool/worker/stopwatch.h"

#include <algorithm>
#include <utility>

#include "os/usage.h"

namespace shoal::pool {
namespace {

constexpr double tiny_seconds = 2e-6;
constexpr std::uint32_t most_skips = 127;
// The CPU time takes a system call to read, and the reasons for a lack of it take ten times as
// long.
constexpr double seconds_between_readings = 250e-6;
constexpr double lack_worth_explaining = 2e-3;

}  // namespace

void Stopwatch::open_chunk(double now) {
  lap_ = {.since = now, .start = now, .opens_chunk = true};
  slot_.lap_start.store(now, std::memory_order_relaxed);
  stop_skimming();
}

void Stopwatch::wake(double now) {
  if (now - cpu_read_at_ < seconds_between_readings) return;
  cpu_ = os::own_cpu_seconds();
  cpu_read_at_ = now;
  slot_.cpu.store(cpu_, std::memory_order_relaxed);
  slot_.cpu_read_at.store(now, std::memory_order_relaxed);
}

sched::CpuUse Stopwatch::read_cpu(double now) {
  const double before = cpu_;
  const double since = cpu_read_at_;
  wake(now);
  sched::CpuUse use{.watched = cpu_read_at_ - since, .used = cpu_ - before};
  if (use.watched - use.used < lack_worth_explaining) return use;
  const auto growth = [](double& last, double reading) {
    return reading - std::exchange(last, reading);
  };
  use.used += growth(childrens_cpu_, os::childrens_cpu_seconds());
  use.denied = std::clamp(growth(without_cpu_, os::seconds_without_cpu()), 0.0,
                          std::max(use.watched - use.used, 0.0));
  return use;
}

sched::Lap Stopwatch::take_lap(std::uint64_t index, bool closes_chunk) {
  sched::Lap lap = lap_;
  const std::uint64_t ticks = os::ticks();
  lap.index = index;
  lap.done = os::now();
  lap.closes_chunk = closes_chunk;
  lap.cpu = read_cpu(lap.done);
  slot_.lap_start.store(lap.done, std::memory_order_relaxed);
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
