#pragma once

#include <atomic>
#include <cstdint>
#include <limits>
#include <optional>

#include "os/clock.h"
#include "os/function_ref.h"

namespace shoal::os {

/// How often a sleeping wait wakes to look at its peers, its deadline and pending signals.
inline constexpr Seconds check_interval{0.025};

/// Paces the checks of a wait, or of a long piece of work.
class Checks {
 public:
  /// If a check is due, runs the interrupt check, which may throw, and returns the time since
  /// construction.
  std::optional<Seconds> due();

  [[nodiscard]] Seconds elapsed() const { return Clock::now() - start_; }
  [[nodiscard]] Seconds time_to_next() const { return next_ - elapsed(); }

 private:
  Clock::time_point start_ = Clock::now();
  Seconds next_ = check_interval;
};

/// What waiters sleep on, in one process or across several. Zeroed memory is a valid bell. It is
/// not a lock: a waiter that is killed in its sleep only causes needless wake-ups.
class Bell {
 public:
  /// Wakes all sleepers. Call it after the write that they wait for.
  void ring() {
    if (has_sleepers()) wake();
  }

  /// The two halves of ring(), for a writer that can tell when a wake-up would be in vain.
  [[nodiscard]] bool has_sleepers() const {
    // Pairs with the fence in sleep_unless(): this thread sees the sleeper, or the sleeper sees
    // what this thread wrote.
    std::atomic_thread_fence(std::memory_order_seq_cst);
    return sleepers_.load(std::memory_order_relaxed) != 0;
  }
  void wake(int at_most = std::numeric_limits<int>::max());

  /// Returns true if `ready` holds. Otherwise sleeps until a ring, a signal or `timeout` passes.
  bool sleep_unless(FunctionRef<bool()> ready, Seconds timeout);

 private:
  std::atomic<std::uint32_t> sleepers_{0};
  std::atomic<std::uint32_t> rings_{0};
};

/// Yields the CPU between looks at `ready`, for up to `timeout`. Returns whether it came true.
bool yield_until(FunctionRef<bool()> ready, Seconds timeout);

/// Runs the interrupt check now.
void check_interrupts();

/// While it lives, this thread skips the interrupt check, for at most `longest` from the first that
/// is due.
class InterruptsDeferred {
 public:
  explicit InterruptsDeferred(Seconds longest);
  InterruptsDeferred(const InterruptsDeferred&) = delete;
  InterruptsDeferred& operator=(const InterruptsDeferred&) = delete;
  ~InterruptsDeferred();

  bool is_over();

 private:
  Seconds longest_;
  std::optional<Clock::time_point> since_;
  InterruptsDeferred* outer_;
};

/// Spins and yields as wait_until() does, but returns false where that would sleep.
bool wait_briefly(FunctionRef<bool()> ready, FunctionRef<void()> remind);

/// Returns once `ready` has returned true. Spins briefly, then yields, then sleeps on `bell`.
///
/// Every check_interval it runs the interrupt check, which may throw, and then `check` with the
/// time waited so far. `check` ends the wait by throwing or by making `ready` true.
void wait_until(Bell& bell, FunctionRef<bool()> ready, FunctionRef<void(Seconds)> check);

/// The same, with a call of `remind` when the spinning ends, and then at growing intervals.
void wait_until(Bell& bell, FunctionRef<bool()> ready, FunctionRef<void(Seconds)> check,
                FunctionRef<void()> remind);

/// Adds up the time that this thread spends in wait_until() and poll_until() while it lives.
class WaitMeter {
 public:
  WaitMeter();
  WaitMeter(const WaitMeter&) = delete;
  WaitMeter& operator=(const WaitMeter&) = delete;
  ~WaitMeter();

  [[nodiscard]] Seconds total() const { return total_; }

 private:
  Seconds total_{0};
  Seconds* outer_;
};

/// Moves a network that has no threads of its own. Returns how soon to call it again.
using Poll = FunctionRef<Seconds()>;

/// Like wait_until, for what comes over a network. On shoal's own threads it neither spins nor
/// yields: a thread that sleeps gets its CPU back from the program's compute sooner.
void poll_until(Bell& bell, FunctionRef<bool()> ready, FunctionRef<void(Seconds)> check, Poll poll);

/// Installs a poll that every wait makes, for a network that no thread of shoal's moves.
void set_standing_poll(Seconds (*poll)());
/// Makes that poll, if there is one.
Seconds standing_poll();

/// Whether this process works with more processes than they have CPUs. Waits then never spin,
/// since the peer may need this very CPU. Once set, it stays.
bool crowded();
void set_crowded();

/// Installs the function that all waits call now and then, and that throws to interrupt them.
void set_interrupt_check(void (*check)());

}  // namespace shoal::os
