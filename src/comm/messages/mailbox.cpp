#include "comm/messages/mailbox.h"

#include <fmt/format.h>
#include <shoal/group.h>

#include <algorithm>
#include <set>

#include "os/self.h"

namespace shoal::comm {

Mailbox::Mailbox(const Segment& segment, Health& health, const GroupLink* group_link)
    : rank_map_(health.rank_map()),
      group_link_(group_link),
      health_(health),
      bell_(segment.member(segment.local_rank()).mail_bell),
      matcher_(segment, health, group_link) {}

Mailbox::~Mailbox() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  has_work_.notify_one();
  if (thread_.joinable()) thread_.join();
}

int Mailbox::run(Message message) {
  const TransferPtr transfer = post(std::move(message));
  try {
    if (!transfer->done()) drive([&] { return transfer->done(); }, transfer.get());
  } catch (...) {
    give_up(transfer);
    throw;
  }
  transfer->rethrow();
  return transfer->source;
}

TransferPtr Mailbox::submit(Message message) {
  const TransferPtr transfer = post(std::move(message));
  if (transfer->done()) return transfer;
  try {
    const std::scoped_lock lock(mutex_);
    if (!thread_.joinable()) {
      thread_ = os::start_thread(
          "shoal-mail", [this] { work(); }, [this] { return has_background_work(); });
    }
    background_wanted_ = true;
  } catch (...) {
    give_up(transfer);
    throw;
  }
  has_work_.notify_one();
  return transfer;
}

void Mailbox::wait(Transfer& transfer) {
  {
    const std::scoped_lock lock(mutex_);
    transfer.message.is_timed = true;
  }
  Stall stall;
  transfer.wait([&](os::Seconds waited) { check_deadlock(transfer, stall, waited); });
}

bool Mailbox::has_background_work() {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  return !lock || background_wanted_;
}

TransferPtr Mailbox::post(Message message) {
  auto transfer = std::make_shared<Transfer>(std::move(message), health_.timeouts());
  {
    const std::scoped_lock lock(mutex_);
    if (health_.broken()) {
      transfer->finish(health_.cause());
      return transfer;
    }
    matcher_.post(transfer);
  }
  advance();
  return transfer;
}

// Returns whether anything moved. Whoever moves things wakes this rank's other threads, since one
// of them may be waiting for a transfer that has just finished.
bool Mailbox::advance() {
  const std::scoped_lock lock(mutex_);
  // Read first: all that was sent before the group broke is then still delivered.
  const bool broken = health_.broken();
  bool moved = false;
  try {
    moved = matcher_.advance();
  } catch (...) {
    health_.report_giving_up(fmt::format("a message on group \"{}\"", health_.name()));
    matcher_.fail_all(health_.cause());
    return true;
  }
  if (broken) matcher_.fail_all(health_.cause());
  if (moved || broken) bell_.ring();
  return moved;
}

// `awaited` is null on the thread in the background.
void Mailbox::drive(os::FunctionRef<bool()> done, const Transfer* awaited) {
  const auto ready = [&] { return advance() || done(); };
  os::Checks checks;
  while (!done()) {
    Stall stall;
    const auto look_at_peers = [&](os::Seconds waited) {
      awaited != nullptr ? check_deadlock(*awaited, stall, waited) : stall.check_passively(waited);
      if (check()) stall.end();
    };
    if (group_link_ != nullptr) {
      os::poll_until(bell_, ready, look_at_peers, [&] { return group_link_->poll(); });
    } else {
      os::wait_until(bell_, ready, look_at_peers);
    }
    // Steady traffic keeps the wait above from ever checking on a transfer that is stuck.
    if (!done() && checks.due()) check();
  }
}

void Mailbox::check_deadlock(const Transfer& transfer, Stall& stall, os::Seconds waited) {
  health_.check_deadlock(stall, waited, [&] {
    std::unique_lock lock(mutex_);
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

// Returns whether anything moved.
bool Mailbox::check() {
  std::vector<Departure> gone = health_.departures();
  const std::scoped_lock lock(mutex_);
  if (group_link_ != nullptr) add_remote_departures(gone);
  // The pipes are read after the deaths, since a peer may have done its part and then gone.
  const bool moved = !gone.empty() && matcher_.advance();
  if (moved) bell_.ring();
  const Absences absences(std::move(gone), rank_map_);
  for (const TransferPtr& transfer : matcher_.unfinished()) {
    if (const auto failure = find_failure(*transfer, absences)) {
      health_.report(*failure);
      break;
    }
  }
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
  std::set<int> peers;
  for (const TransferPtr& transfer : matcher_.unfinished()) peers.insert(transfer->message.peer);
  if (peers.erase(any_source) > 0) {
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

std::optional<Failure> Mailbox::find_failure(Transfer& transfer, const Absences& gone) {
  const Message& message = transfer.message;
  const bool is_open = message.peer == any_source;
  const std::span<const int> candidates = is_open ? gone.present : std::span(&message.peer, 1);
  // A rank that ended cleanly matters only to those who wait for it. One that failed matters to
  // all.
  const Departure* lost = gone.failed;
  if (lost == nullptr && candidates.empty()) lost = &gone.all.front();
  if (lost == nullptr && gone.by_rank.contains(message.peer)) lost = gone.by_rank.at(message.peer);
  const std::string where = describe(message, health_.name());
  if (lost != nullptr) {
    return Failure{FailureKind::peer, lost->rank, fmt::format("{}: {}.", where, lost->how)};
  }
  if (!message.is_timed) return std::nullopt;
  const auto now = os::Clock::now();
  if (!transfer.idle_since) transfer.idle_since = now;
  return transfer.deadline.check(now - *transfer.idle_since, where, candidates, true);
}

// Called with an exception in flight. Afterwards nothing refers to the transfer's array.
void Mailbox::give_up(const TransferPtr& transfer) {
  if (health_.in_forked_child()) return;
  const std::scoped_lock lock(mutex_);
  if (transfer->done() || matcher_.withdraw(transfer)) return;
  health_.report_giving_up(describe(transfer->message, health_.name()));
  matcher_.fail_all(health_.cause());
}

void Mailbox::work() {
  const auto nothing_left = [&] {
    const std::scoped_lock lock(mutex_);
    if (matcher_.idle()) background_wanted_ = false;
    return !background_wanted_;
  };
  for (;;) {
    {
      std::unique_lock lock(mutex_);
      has_work_.wait(lock, [&] { return stopping_ || background_wanted_; });
      if (!background_wanted_) return;
    }
    try {
      drive(nothing_left, nullptr);
    } catch (...) {
      health_.report_giving_up(fmt::format("a message on group \"{}\"", health_.name()));
    }
  }
}

}  // namespace shoal::comm
