#include "comm/messages/mailbox.h"

#include <fmt/format.h>
#include <shoal/group.h>

#include <algorithm>
#include <thread>

namespace shoal::comm {
namespace {

constexpr std::size_t long_message_bytes = std::size_t{256} << 10U;

// Peers that are in step answer within these looks, which keep the lock and read no clock.
constexpr int quick_mail_looks = 256;
constexpr int most_quick_moves = 16;

constexpr std::chrono::microseconds time_to_wake{20};

class Counted {
 public:
  explicit Counted(std::atomic<int>& count) : count_(count) {
    count_.fetch_add(1, std::memory_order_relaxed);
  }
  Counted(const Counted&) = delete;
  Counted& operator=(const Counted&) = delete;
  ~Counted() { count_.fetch_sub(1, std::memory_order_relaxed); }

 private:
  std::atomic<int>& count_;
};

}  // namespace

// Holds the lock as it begins and as it ends.
class Mailbox::Attendance {
 public:
  explicit Attendance(Mailbox& mailbox) : lock(mailbox.lock_ahead_of_drivers()), mailbox_(mailbox) {
    mailbox.standby_.attend();
  }
  Attendance(const Attendance&) = delete;
  Attendance& operator=(const Attendance&) = delete;
  ~Attendance() {
    if (!lock && mailbox_.health_.in_forked_child()) return;
    if (!lock) lock.lock();
    mailbox_.standby_.depart();
    if (mailbox_.protocol_.is_holding_back()) mailbox_.standby_.hand_over();
  }

  Lock lock;

 private:
  Mailbox& mailbox_;
};

Mailbox::Mailbox(const Segment& segment, Health& health, const GroupLink* group_link)
    : rank_map_(health.rank_map()),
      group_link_(group_link),
      health_(health),
      bell_(segment.home().mail_bell),
      protocol_(segment, health, group_link),
      standby_(
          "shoal-mail", segment.home().for_messages, mutex_, [this] { return !protocol_.idle(); },
          [this](Lock& lock) { work(lock); }, [this](Lock& lock) { look_in(lock); }) {}

// The driver of a long transfer would otherwise take the mutex again before a caller has woken.
// Relaxed: the count is only a hint.
Mailbox::Lock Mailbox::lock_ahead_of_drivers() {
  Lock lock(mutex_, std::try_to_lock);
  if (lock) return lock;
  const Counted caller(held_up_);
  lock.lock();
  return lock;
}

bool Mailbox::try_send(const Message& message) {
  if (message.side != Message::Side::send) return false;
  const Lock lock = lock_ahead_of_drivers();
  try {
    return !health_.broken() && protocol_.try_send_whole(message);
  } catch (...) {
    fail_all_with_current_exception();
    return false;
  }
}

void Mailbox::run(std::span<Transfer> transfers) {
  Attendance attendance(*this);
  for (Transfer& transfer : transfers) post(transfer);
  try {
    for (Transfer& transfer : transfers) drive(attendance.lock, transfer);
  } catch (...) {
    if (health_.in_forked_child()) throw;
    if (!attendance.lock) attendance.lock.lock();
    for (Transfer& transfer : transfers) give_up(transfer);
    throw;
  }
}

void Mailbox::submit(Transfer& transfer) {
  const Message& message = transfer.message;
  if (message.peer == no_rank) return transfer.finish();
  // A rank on another node cannot nudge this one.
  const bool is_remote =
      group_link_ != nullptr && (message.peer == any_source || !rank_map_.is_local(message.peer));
  const bool is_long = message.data.bytes() > (is_remote ? buffered_bytes : long_message_bytes);
  const Lock lock = lock_ahead_of_drivers();
  standby_.prepare();
  post(transfer);
  standby_.leave(is_long);
  if (protocol_.is_holding_back()) standby_.hand_over();
}

void Mailbox::poll() {
  const Lock lock(mutex_, std::try_to_lock);
  if (!lock) return;  // Its holder does the same.
  advance();
  protocol_.remind_peers();
  standby_.leave(false);
}

void Mailbox::wait(Transfer& transfer) {
  Attendance attendance(*this);
  protocol_.start_timing(transfer);
  drive(attendance.lock, transfer);
}

void Mailbox::wait_for(const Transfer& transfer, os::Seconds timeout) {
  Attendance attendance(*this);
  attendance.lock.unlock();
  const os::Checks clock;
  drive_patiently([&] { return transfer.done() || clock.elapsed() >= timeout; }, nullptr, timeout);
}

void Mailbox::end_all() {
  const Lock lock(mutex_);
  advance();
  standby_.leave(false);
}

void Mailbox::post(Transfer& transfer) {
  if (health_.broken()) return transfer.finish(health_.cause());
  try {
    protocol_.post(transfer);
  } catch (...) {
    fail_all_with_current_exception();
  }
  wake_other_drivers();
}

// Returns whether anything moved.
bool Mailbox::advance() {
  // Read first: all that was sent before the group broke is then still delivered.
  const bool broken = health_.broken();
  bool moved = true;
  has_advanced_ = true;
  try {
    moved = protocol_.advance();
    if (broken) protocol_.fail_all(health_.cause());
  } catch (...) {
    fail_all_with_current_exception();
  }
  if (moved || broken) wake_other_drivers();
  return moved;
}

void Mailbox::fail_all_with_current_exception() {
  health_.report_giving_up(fmt::format("a message on group \"{}\"", health_.name()));
  protocol_.fail_all(health_.cause());
}

// One of them may be waiting for a transfer that has just finished.
void Mailbox::wake_other_drivers() {
  if (sleepers_.load(std::memory_order_relaxed) > 0) bell_.ring();
}

void Mailbox::drive(Lock& lock, Transfer& awaited) {
  const int looks = os::crowded() || group_link_ != nullptr ? 1 : quick_mail_looks;
  for (int look = 0, moves = 0; look < looks && moves < most_quick_moves; ++look) {
    if (awaited.done()) return;
    if (advance()) ++moves;
  }
  if (awaited.done()) return;
  lock.unlock();
  drive_patiently([&] { return awaited.done(); }, &awaited, os::forever);
  lock.lock();
}

// Without the lock. `awaited` is null if the wait can end without any rank.
void Mailbox::drive_patiently(os::FunctionRef<bool()> done, Transfer* awaited,
                              os::Seconds timeout) {
  // It takes the mutex before it sleeps on the bell, which orders the count.
  const Counted sleeper(sleepers_);
  const auto ready = [&] {
    if (held_up_.load(std::memory_order_relaxed) > 0) std::this_thread::sleep_for(time_to_wake);
    const Lock lock(mutex_);
    return advance() || done();
  };
  const auto remind = [&] {
    const Lock lock(mutex_);
    protocol_.remind_peers();
  };
  const bool ends_by_itself = timeout != os::forever;
  const os::Checks clock;
  const auto poll = [&] {
    remind();
    return std::min(group_link_ != nullptr ? group_link_->poll() : os::forever,
                    timeout - clock.elapsed());
  };
  os::Checks checks;
  for (bool is_done = false; !is_done;) {
    Stall stall;
    const auto look_at_peers = [&](os::Seconds waited) {
      if (awaited != nullptr) check_deadlock(*awaited, stall, waited);
      if (awaited == nullptr && !ends_by_itself) stall.check_passively(waited);
      if (check(awaited)) stall.end();
    };
    if (group_link_ != nullptr || ends_by_itself) {
      os::poll_until(bell_, ready, look_at_peers, poll);
    } else {
      os::wait_until(bell_, ready, look_at_peers, remind);
    }
    {
      const Lock lock(mutex_);
      is_done = done();
    }
    // Steady traffic keeps the wait above from ever checking on a transfer that is stuck.
    if (!is_done && checks.due()) check(awaited);
  }
}

void Mailbox::check_deadlock(const Transfer& transfer, Stall& stall, os::Seconds waited) {
  health_.check_deadlock(stall, waited, [&] {
    Lock lock(mutex_);
    const Message message = transfer.message;
    lock.unlock();
    const std::vector<int> peers = message.peer == any_source
                                       ? Absences(health_.departures(), rank_map_).present
                                       : std::vector{message.peer};
    Wait wait = health_.wait_for(peers, describe(message, health_.name()), true);
    wait.is_send = message.side == Message::Side::send;
    return wait;
  });
}

// Returns whether anything moved. Its cost does not grow with the number of transfers.
bool Mailbox::check(Transfer* awaited) {
  std::vector<Departure> gone = health_.departures();
  const Lock lock(mutex_);
  if (group_link_ != nullptr) add_remote_departures(gone);
  // The pipes are read after the deaths, since a peer may have done its part and then gone.
  const bool moved = !gone.empty() && advance();
  const Absences absences(std::move(gone), rank_map_);
  std::optional<Failure> failure = find_loss(absences);
  if (!failure) failure = find_timeout(protocol_.longest_idle(os::Clock::now()), absences);
  // It may have a shorter timeout than the others.
  if (!failure && awaited != nullptr && !awaited->done()) failure = find_timeout(awaited, absences);
  if (failure) health_.report(*failure);
  return moved;
}

// A receive from any rank can go on while one is left, so only one at a time is asked.
void Mailbox::add_remote_departures(std::vector<Departure>& gone) const {
  const auto has_gone = [&](int peer) {
    if (rank_map_.is_local(peer)) return true;
    const auto departure = group_link_->departure(peer);
    if (departure) gone.push_back(*departure);
    return departure.has_value();
  };
  std::vector<int> peers = protocol_.peers();
  if (std::erase(peers, any_source) > 0) {
    for (int peer = 0; peer < rank_map_.size() && has_gone(peer);) ++peer;
  }
  for (const int peer : peers) has_gone(peer);
}

Mailbox::Absences::Absences(std::vector<Departure> departures, const RankMap& rank_map)
    : all(std::move(departures)) {
  for (const Departure& each : all) {
    by_rank.emplace(each.rank, &each);
    if (failed == nullptr && each.failed) failed = &each;
  }
  for (int peer = 0; peer < rank_map.size(); ++peer) {
    const bool is_other = peer != rank_map.rank() || rank_map.size() == 1;
    if (is_other && !by_rank.contains(peer)) present.push_back(peer);
  }
}

// A rank that ended cleanly matters only to those who wait for it. One that failed matters to all.
std::optional<Failure> Mailbox::find_loss(const Absences& gone) const {
  if (gone.all.empty() || protocol_.idle()) return std::nullopt;
  const auto loss = [&](std::optional<int> peer, const Departure& lost) {
    const std::string where = describe(protocol_.find_unfinished(peer)->message, health_.name());
    return Failure{FailureKind::peer, lost.rank, fmt::format("{}: {}.", where, lost.how)};
  };
  if (gone.failed != nullptr) return loss(std::nullopt, *gone.failed);
  for (const int peer : protocol_.peers()) {
    if (peer == any_source && gone.present.empty()) return loss(peer, gone.all.front());
    if (gone.by_rank.contains(peer)) return loss(peer, *gone.by_rank.at(peer));
  }
  return std::nullopt;
}

std::optional<Failure> Mailbox::find_timeout(Transfer* transfer, const Absences& gone) {
  if (transfer == nullptr || transfer->idle_since == Transfer::not_idle) return std::nullopt;
  const Message& message = transfer->message;
  return transfer->deadline.check(
      os::Clock::now() - transfer->idle_since, describe(message, health_.name()),
      message.peer == any_source ? gone.present : std::span(&message.peer, 1), true);
}

// Called with an exception in flight. Afterwards nothing refers to the transfer.
void Mailbox::give_up(Transfer& transfer) {
  if (transfer.done() || protocol_.withdraw(transfer)) return;
  health_.report_giving_up(describe(transfer.message, health_.name()));
  protocol_.fail_all(health_.cause());
}

// It steps back as soon as a caller has been there: while it sleeps on the bell, each message costs
// its sender a system call.
void Mailbox::work(Lock& lock) {
  const std::uint64_t visits = standby_.visits();
  lock.unlock();
  try {
    drive_patiently([&] { return protocol_.idle() || standby_.visits() != visits; }, nullptr,
                    os::forever);
  } catch (...) {
    health_.report_giving_up(fmt::format("a message on group \"{}\"", health_.name()));
  }
  lock.lock();
}

// Callers whose visits are all short never look for dead peers. And one may be there without moving
// anything, as when a signal handler has interrupted it.
void Mailbox::look_in(Lock& lock) {
  const os::Checks clock;
  if (!has_advanced_) {
    while (advance() && clock.elapsed() < os::check_interval) protocol_.remind_peers();
  }
  has_advanced_ = false;
  lock.unlock();
  try {
    check(nullptr);
  } catch (...) {
    health_.report_giving_up(fmt::format("a message on group \"{}\"", health_.name()));
  }
  lock.lock();
}

}  // namespace shoal::comm
