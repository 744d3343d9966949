#include "os/wait.h"

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "os/hints.h"
#include "os/self.h"

namespace shoal::os {
namespace {

// Spinning covers peers that are in step. Yielding covers ordinary skew, for about twenty times the
// cost of a sleep and a wake-up, and lets a peer that shares this CPU run.
constexpr Seconds spin_time{10e-6};
constexpr Seconds yield_time{1e-3};
constexpr Seconds time_before_polls{100e-6};  // The standing ones.
constexpr int spins_per_clock_read = 32;

std::atomic<bool> is_crowded{false};
std::atomic<void (*)()> interrupt_check{nullptr};
std::atomic<Seconds (*)()> standing{nullptr};

std::atomic<int> meters{0};  // Spares other waits the look at a thread-local.
thread_local Seconds* meter = nullptr;
thread_local InterruptsDeferred* deferral = nullptr;

// A wait within a wait is not counted twice.
class Metered {
 public:
  Metered()
      : total_(meters.load(std::memory_order_relaxed) > 0 ? std::exchange(meter, nullptr)
                                                          : nullptr) {
    if (total_ != nullptr) start_ = Clock::now();
  }
  Metered(const Metered&) = delete;
  Metered& operator=(const Metered&) = delete;
  ~Metered() {
    if (total_ == nullptr) return;
    *total_ += Clock::now() - start_;
    meter = total_;
  }

 private:
  Seconds* total_;
  Clock::time_point start_;
};

bool spin_a_little(FunctionRef<bool()> ready) {
  for (int spin = 0; spin < spins_per_clock_read; ++spin) {
    if (ready()) return true;
    relax();
  }
  return false;
}

bool spin_until(FunctionRef<bool()> ready) {
  if (spin_a_little(ready)) return true;
  const auto start = Clock::now();
  do {
    if (spin_a_little(ready)) return true;
  } while (Clock::now() - start < spin_time);
  return false;
}

bool yield_and_remind(FunctionRef<bool()> ready, FunctionRef<void()> remind) {
  const auto start = Clock::now();
  Seconds reminder{0};
  for (Seconds waited{0}; waited < yield_time; waited = Clock::now() - start) {
    if (waited >= reminder) {
      remind();
      reminder = (2 * waited) + spin_time;
    }
    sched_yield();
    if (ready()) return true;
  }
  return false;
}

}  // namespace

bool yield_until(FunctionRef<bool()> ready, Seconds timeout) {
  const auto start = Clock::now();
  do {
    sched_yield();
    if (ready()) return true;
  } while (Clock::now() - start < timeout);
  return false;
}

InterruptsDeferred::InterruptsDeferred(Seconds longest)
    : longest_(longest), outer_(std::exchange(deferral, this)) {}

InterruptsDeferred::~InterruptsDeferred() { deferral = outer_; }

bool InterruptsDeferred::is_over() {
  if (!since_) since_ = Clock::now();
  return Clock::now() - *since_ >= longest_;
}

void check_interrupts() {
  if (deferral != nullptr && !deferral->is_over()) return;
  if (auto* check = interrupt_check.load(std::memory_order_acquire)) check();
}

std::optional<Seconds> Checks::due() {
  const Seconds waited = elapsed();
  if (waited < next_) return std::nullopt;
  next_ = waited + check_interval;
  check_interrupts();
  return waited;
}

void Bell::wake(int at_most) {
  // Release: pairs with the acquire in sleep_unless(), which then reads the condition.
  rings_.fetch_add(1, std::memory_order_release);
  syscall(SYS_futex, &rings_, FUTEX_WAKE, at_most, nullptr, nullptr, 0);
}

bool Bell::sleep_unless(FunctionRef<bool()> ready, Seconds timeout) {
  const std::uint32_t rings = rings_.load(std::memory_order_acquire);
  sleepers_.fetch_add(1, std::memory_order_relaxed);
  // Pairs with the fence in has_sleepers().
  std::atomic_thread_fence(std::memory_order_seq_cst);
  const bool is_ready = ready();
  if (!is_ready) {
    const timespec limit = to_timespec(timeout);
    syscall(SYS_futex, &rings_, FUTEX_WAIT, rings, &limit, nullptr, 0);
  }
  sleepers_.fetch_sub(1, std::memory_order_relaxed);
  return is_ready;
}

WaitMeter::WaitMeter() : outer_(std::exchange(meter, &total_)) {
  meters.fetch_add(1, std::memory_order_relaxed);
}

WaitMeter::~WaitMeter() {
  meter = outer_;
  meters.fetch_sub(1, std::memory_order_relaxed);
}

bool wait_briefly(FunctionRef<bool()> ready, FunctionRef<void()> remind) {
  const Metered metered;
  return (crowded() ? ready() : spin_until(ready)) || yield_and_remind(ready, remind);
}

void wait_until(Bell& bell, FunctionRef<bool()> ready, FunctionRef<void(Seconds)> check) {
  wait_until(bell, ready, check, [] {});
}

void wait_until(Bell& bell, FunctionRef<bool()> ready, FunctionRef<void(Seconds)> check,
                FunctionRef<void()> remind) {
  const Metered metered;
  if (crowded() ? ready() : spin_until(ready)) return;
  Checks checks;
  // A wait among ranks that are in step is over before a poll could help it.
  const bool polls = standing.load(std::memory_order_relaxed) != nullptr;
  const auto poll_and_look = [&] {
    if (polls && checks.elapsed() > time_before_polls) standing_poll();
    return ready();
  };
  if (yield_and_remind(poll_and_look, remind)) return;
  while (!bell.sleep_unless(ready, std::min(standing_poll(), checks.time_to_next())) && !ready()) {
    remind();
    if (const auto waited = checks.due()) check(*waited);
  }
}

void poll_until(Bell& bell, FunctionRef<bool()> ready, FunctionRef<void(Seconds)> check,
                Poll poll) {
  if (ready()) return;
  const Metered metered;
  Checks checks;
  Seconds nap = forever;
  const auto poll_and_look = [&] {
    nap = poll();
    if (checks.elapsed() > time_before_polls) nap = std::min(nap, standing_poll());
    return ready();
  };
  if (!on_own_thread()) {
    if (poll_and_look()) return;
    // Without polls, the work is done by other threads, which may need this CPU.
    const bool polls = nap != forever;
    if (polls && !crowded() && spin_a_little(poll_and_look)) return;
    if (yield_until(poll_and_look, polls ? yield_time : yield_time / 16)) return;
  }
  while (!poll_and_look()) {
    if (nap > Seconds() && bell.sleep_unless(ready, std::min(nap, checks.time_to_next()))) return;
    if (const auto waited = checks.due()) check(*waited);
  }
}

void set_standing_poll(Seconds (*poll)()) { standing.store(poll, std::memory_order_release); }

Seconds standing_poll() {
  auto* poll = standing.load(std::memory_order_acquire);
  return poll != nullptr ? poll() : forever;
}

bool crowded() { return is_crowded.load(std::memory_order_relaxed); }

void set_crowded() { is_crowded.store(true, std::memory_order_relaxed); }

void set_interrupt_check(void (*check)()) {
  interrupt_check.store(check, std::memory_order_release);
}

}  // namespace shoal::os
