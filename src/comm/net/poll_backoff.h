#pragma once

#include <algorithm>

#include "os/clock.h"

namespace shoal::comm {

/// How long to sleep between two polls of a network.
class PollBackoff {
 public:
  /// For the thread that polls when nobody waits, while a transfer is under way. Otherwise that
  /// polls once in each os::check_interval.
  static constexpr os::Seconds unattended{500e-6};

  explicit PollBackoff(os::Clock::time_point now) : last_move_(now), last_look_(now) {}

  void note_move(os::Clock::time_point now) { last_move_ = now; }
  void note_new_call() { pace_ = shortest; }

  /// A nap adds little to the wait that came before it.
  [[nodiscard]] os::Seconds in_foreground(os::Clock::time_point now) const {
    const os::Seconds idle = now - last_move_;
    return std::clamp(idle / 8, shortest, os::Seconds(idle.count() < 1 ? 1e-3 : 5e-3));
  }

  /// Here each wake-up takes the CPU from the program's compute, so the naps grow until most polls
  /// find something. Naps that held the link back would find something every time, and
  /// shrink.
  os::Seconds in_background(os::Clock::time_point now) {
    if (now - last_look_ >= pace_) {
      pace_ = std::clamp(pace_ * (last_move_ > last_look_ ? 0.9 : 2.0), shortest, slowest_pace);
      last_look_ = now;
    }
    return std::max(in_foreground(now), pace_);
  }

 private:
  static constexpr os::Seconds shortest{50e-6};
  static constexpr os::Seconds slowest_pace{500e-6};

  os::Clock::time_point last_move_;
  os::Clock::time_point last_look_;
  os::Seconds pace_ = shortest;
};

}  // namespace shoal::comm
