#pragma once

#include <cstdint>

#include "os/clock.h"
#include "pool/shared/layout.h"
#include "sched/run_log.h"

namespace shoal::pool {

/// Times a worker's items. Reading the clock would cost the tiniest as much as they do, so after
/// one of those it skims: it skips items for as long as the CPU's counter shows each to be quick.
class Stopwatch {
 public:
  /// It leaves in `slot` what the parent needs to time an item that is still running.
  explicit Stopwatch(Slot& slot) : slot_(slot) {}

  /// Calls `body`, which is the item's own work, without its unpacking and packing.
  template <class Body>
  decltype(auto) time(Body body) {
    const Running running(*this);
    return body();
  }

  /// After a time without work, which is not to count as one without a CPU.
  void wake(double now);
  void open_chunk(double now);
  /// The next item is timed in full.
  void stop_skimming() { skips_left_ = 0; }

  /// Call it after each item. Returns whether the item gets a lap, which must then be taken.
  bool ends_lap() {
    if (skips_left_ == 0) return true;
    const std::uint64_t ticks = os::ticks();
    if (ticks - last_ticks_ > quick_ticks_) return true;
    last_ticks_ = ticks;
    --skips_left_;
    ++lap_.skipped;
    return false;
  }
  sched::Lap take_lap(std::uint64_t index, bool closes_chunk);

 private:
  class Running {
   public:
    explicit Running(Stopwatch& watch) : watch_(watch) {
      if (watch_.skips_left_ == 0) watch_.lap_.start = os::now();
    }
    Running(const Running&) = delete;
    Running& operator=(const Running&) = delete;
    ~Running() {
      if (watch_.skips_left_ == 0) watch_.lap_.busy = os::now() - watch_.lap_.start;
    }

   private:
    Stopwatch& watch_;
  };

  sched::CpuUse read_cpu(double now);

  Slot& slot_;
  double cpu_ = 0;  ///< The last readings, and when they were taken.
  double childrens_cpu_ = 0;
  double without_cpu_ = 0;
  double cpu_read_at_ = 0;
  sched::Lap lap_;
  double last_busy_ = 0;
  double overhead_ = 0;  ///< Of the last item that was timed by itself.
  std::uint32_t skips_left_ = 0;
  std::uint64_t first_ticks_ = 0;  ///< At the lap's `since`, if it skims.
  std::uint64_t last_ticks_ = 0;
  std::uint64_t quick_ticks_ = os::ticks_per_microsecond() * 8;
};

}  // namespace shoal::pool
