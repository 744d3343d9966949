#include "comm/mailbox.h"

#include <fmt/format.h>
#include <shoal/group.h>

#include <algorithm>
#include <set>

#include "os/self.h"

namespace shoal::comm {

Mailbox::Mailbox(const Segment& segment, Health& health, const Uplink* uplink)
    : roster_(health.roster()),
      uplink_(uplink),
      health_(health),
      bell_(segment.member(segment.rank()).mail_bell),
      matcher_(segment, health, uplink) {}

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
    if (!transfer->done()) drive([&] { return transfer->done(); });
  } catch (...) {
    give_up(transfer);
    throw;
  }
  transfer->rethrow();
  return transfer->source;
}

std::shared_ptr<Completion> Mailbox::submit(Message message) {
  const TransferPtr transfer = post(std::move(message));
  if (transfer->done()) return transfer;
  try {
    const std::scoped_lock lock(mutex_);
    if (!thread_.joinable()) thread_ = os::start_thread("shoal-mail", [this] { work(); });
    background_wanted_ = true;
  } catch (...) {
    give_up(transfer);
    throw;
  }
  has_work_.notify_one();
  return transfer;
}

TransferPtr Mailbox::post(Message message) {
  auto transfer = std::make_shared<Transfer>(std::move(message), health_.patience());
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

void Mailbox::drive(os::FunctionRef<bool()> done) {
  const auto ready = [&] { return advance() || done(); };
  const auto look_at_peers = [&](os::Seconds /*waited*/) { check(); };
  os::Checks checks;
  while (!done()) {
    if (uplink_ != nullptr) {
      os::poll_until(bell_, ready, look_at_peers, [&] { return uplink_->poll(); });
    } else {
      os::wait_until(bell_, ready, look_at_peers);
    }
    // Steady traffic keeps the wait above from ever checking on a transfer that is stuck.
    if (!done() && checks.due()) check();
  }
}

void Mailbox::check() {
  std::vector<Departure> gone = health_.departures();
  const std::scoped_lock lock(mutex_);
  if (uplink_ != nullptr) add_far_departures(gone);
  // The pipes are read after the deaths, since a peer may have done its part and then gone.
  if (!gone.empty() && matcher_.advance()) bell_.ring();
  for (const TransferPtr& transfer : matcher_.unfinished()) {
    if (const auto failure = find_failure(*transfer, gone)) return health_.report(*failure);
  }
}

// A receive from any rank can go on while one is left, so only one at a time is asked.
void Mailbox::add_far_departures(std::vector<Departure>& gone) const {
  const auto has_gone = [&](int peer) {
    if (roster_.is_near(peer)) return true;
    const auto departure = uplink_->departure(peer);
    if (departure) gone.push_back(*departure);
    return departure.has_value();
  };
  std::set<int> peers;
  for (const TransferPtr& transfer : matcher_.unfinished()) peers.insert(transfer->message.peer);
  if (peers.erase(any_source) > 0) {
    for (int peer = 0; peer < roster_.size() && has_gone(peer);) ++peer;
  }
  for (const int peer : peers) has_gone(peer);
}

std::optional<Failure> Mailbox::find_failure(Transfer& transfer, std::span<const Departure> gone) {
  const Message& message = transfer.message;
  std::vector<int> candidates;
  for (int peer = 0; peer < roster_.size(); ++peer) {
    const bool is_other = peer != roster_.rank() || roster_.size() == 1;
    const bool could_serve = peer == message.peer || (message.peer == any_source && is_other);
    if (could_serve && std::ranges::find(gone, peer, &Departure::rank) == gone.end()) {
      candidates.push_back(peer);
    }
  }
  // A rank that ended cleanly matters only to those who wait for it. One that failed matters to
  // all.
  const auto lost = std::ranges::find_if(gone, [&](const Departure& each) {
    return each.failed ||
           (candidates.empty() && (message.peer == any_source || message.peer == each.rank));
  });
  const std::string where = describe(message, health_.name());
  if (lost != gone.end()) {
    return Failure{FailureKind::peer, lost->rank, fmt::format("{}: {}.", where, lost->how)};
  }
  const auto now = os::Clock::now();
  if (!transfer.idle_since) transfer.idle_since = now;
  return transfer.deadline.check(now - *transfer.idle_since, where, candidates, true);
}

// Called with an exception in flight. Afterwards nothing refers to the transfer's array.
void Mailbox::give_up(const TransferPtr& transfer) {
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
      drive(nothing_left);
    } catch (...) {
      health_.report_giving_up(fmt::format("a message on group \"{}\"", health_.name()));
    }
  }
}

}  // namespace shoal::comm
