#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>

#include "os/self.h"
#include "os/wait.h"

namespace shoal::comm {

/// The part of a Standby that other ranks see. Zeroed memory is its initial state. The state is
/// only a hint, so its accesses are relaxed.
struct StandbyFlag {
  enum class State : std::uint8_t { attended, unattended, wanted };

  [[nodiscard]] bool is(State expected) const {
    return state.load(std::memory_order_relaxed) == expected;
  }

  /// If work is unattended, has the thread take it over now.
  void nudge() {
    State seen = State::unattended;
    if (is(seen) && state.compare_exchange_strong(seen, State::wanted, std::memory_order_relaxed)) {
      bell.ring();
    }
  }

  std::atomic<State> state;
  os::Bell bell;
};

/// A thread that does background work only while the callers stay away from it. Waking a thread
/// costs far more than a small call, so starting one normally wakes nothing. It takes over:
///
/// - at once, when a peer that waits for this rank nudges it;
/// - after a short grace for long work, unless the caller came back at once the last time;
/// - otherwise at the second tick of a slow clock, which stops when it has not been needed.
///
/// The owner's mutex guards it, and must be held for all but construction and destruction.
class Standby {
 public:
  using Task = std::function<void(std::unique_lock<std::mutex>&)>;

  /// `has_work` runs under `mutex`. So do the others, which may release it for a time. `look_in`
  /// runs at each tick at which there is work that the thread leaves to the callers.
  Standby(const char* name, StandbyFlag& flag, std::mutex& mutex, std::function<bool()> has_work,
          Task work, Task look_in = {});
  Standby(const Standby&) = delete;
  Standby& operator=(const Standby&) = delete;
  /// Finishes the work that is left.
  ~Standby();

  /// Call it before the first work is left to it. Throws if the thread cannot start.
  void prepare() {
    if (!thread_.joinable()) start();
  }

  /// A caller has added work, and does not stay. It is long if a wake-up is cheap beside it.
  void leave(bool is_long);

  /// A caller works on it from now until depart().
  void attend();
  void depart();
  /// How often one has begun to.
  [[nodiscard]] std::uint64_t visits() const { return visits_; }

  /// Has the thread take over as soon as no caller attends.
  void hand_over();

 private:
  using State = StandbyFlag::State;

  void start();
  void set(State state) { flag_.state.store(state, std::memory_order_relaxed); }
  void stand_by();
  void doze(std::unique_lock<std::mutex>& lock, os::Seconds duration);

  const char* name_;
  StandbyFlag& flag_;
  std::mutex& mutex_;
  std::function<bool()> has_work_;
  Task work_;
  Task look_in_;

  int attendants_ = 0;
  std::uint64_t visits_ = 0;
  std::optional<os::Clock::time_point> left_long_work_;
  bool comes_back_soon_ = false;
  bool is_in_grace_ = false;
  bool is_ticking_ = true;
  bool is_stopping_ = false;
  std::atomic<bool> has_news_{false};    ///< Ends a doze.
  std::atomic<bool> is_working_{false};  ///< Like the flag, it is read without the mutex.
  std::thread thread_;
};

}  // namespace shoal::comm
