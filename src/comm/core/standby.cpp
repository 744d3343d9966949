#include "comm/core/standby.h"

#include <utility>

namespace shoal::comm {
namespace {

constexpr os::Seconds standby_grace{100e-6};
constexpr os::Seconds standby_tick{0.01};
constexpr int idle_ticks_before_sleep = 100;

}  // namespace

Standby::Standby(const char* name, StandbyFlag& flag, std::mutex& mutex,
                 std::function<bool()> has_work, Task work, Task look_in)
    : name_(name),
      flag_(flag),
      mutex_(mutex),
      has_work_(std::move(has_work)),
      work_(std::move(work)),
      look_in_(std::move(look_in)) {}

Standby::~Standby() {
  if (!thread_.joinable()) return;
  {
    const std::scoped_lock lock(mutex_);
    is_stopping_ = true;
    has_news_.store(true, std::memory_order_relaxed);
  }
  flag_.bell.ring();
  thread_.join();
}

void Standby::start() {
  thread_ = os::start_thread(
      name_, [this] { stand_by(); },
      [this] { return is_working_.load(std::memory_order_relaxed) || !flag_.is(State::attended); });
}

void Standby::leave(bool is_long) {
  if (attendants_ > 0) return;
  if (!has_work_()) return set(State::attended);
  if (is_working_.load(std::memory_order_relaxed)) return;
  if (flag_.is(State::attended)) set(State::unattended);
  if (is_long && !left_long_work_) left_long_work_ = os::Clock::now();
  const bool starts_grace = is_long && !comes_back_soon_ && !std::exchange(is_in_grace_, true);
  if (std::exchange(is_ticking_, true) && !starts_grace) return;
  has_news_.store(true, std::memory_order_relaxed);
  flag_.bell.ring();
}

void Standby::attend() {
  ++attendants_;
  ++visits_;
  if (!flag_.is(State::attended)) set(State::attended);
  if (!left_long_work_) return;
  comes_back_soon_ = os::Clock::now() - *left_long_work_ < standby_grace;
  left_long_work_.reset();
}

void Standby::depart() {
  --attendants_;
  leave(false);
}

void Standby::hand_over() {
  if (attendants_ > 0 || is_working_.load(std::memory_order_relaxed) || !has_work_()) return;
  set(State::wanted);
  flag_.bell.ring();
}

void Standby::doze(std::unique_lock<std::mutex>& lock, os::Seconds duration) {
  has_news_.store(false, std::memory_order_relaxed);
  lock.unlock();
  flag_.bell.sleep_unless(
      [&] { return has_news_.load(std::memory_order_relaxed) || flag_.is(State::wanted); },
      duration);
  lock.lock();
}

void Standby::stand_by() {
  std::unique_lock lock(mutex_);
  os::Clock::time_point looked_in = os::Clock::now();
  for (int idle_ticks = 0; !is_stopping_;) {
    const bool had_work = has_work_();
    const std::uint64_t visits = visits_;
    const bool was_in_grace = is_in_grace_;
    is_ticking_ = had_work || idle_ticks < idle_ticks_before_sleep;
    const os::Seconds tick = is_ticking_ ? standby_tick : os::forever;
    doze(lock, was_in_grace ? standby_grace : tick);
    if (was_in_grace) is_in_grace_ = false;

    const bool has_news = has_news_.load(std::memory_order_relaxed);
    idle_ticks = had_work || has_news || visits != visits_ ? 0 : idle_ticks + 1;
    const bool is_deserted = had_work && !has_news && visits == visits_;
    if (attendants_ > 0 || !(is_deserted || flag_.is(State::wanted))) {
      if (look_in_ && has_work_() && os::Clock::now() - looked_in >= standby_tick) {
        look_in_(lock);
        looked_in = os::Clock::now();
      }
      continue;
    }
    is_working_.store(true, std::memory_order_relaxed);
    set(State::attended);
    if (has_work_()) work_(lock);
    if (attendants_ == 0 && has_work_()) set(State::unattended);
    is_working_.store(false, std::memory_order_relaxed);
  }
  if (has_work_()) work_(lock);
}

}  // namespace shoal::comm
