#include "comm/shm/channel.h"

#include <fmt/format.h>

#include <algorithm>

#include "os/hints.h"
#include "trace/call.h"

namespace shoal::comm {

Channel::Channel(const Segment& segment, Health& health)
    : segment_(segment),
      health_(health),
      tuning_(choose_tuning(segment.local_size(), false)),
      pointers_(2 * index(segment.local_size())) {}

void Channel::run(const Signature& signature, os::FunctionRef<void()> body) {
  trace::is_on() ? run_traced(signature, body) : run_untraced(signature, body);
}

// Apart, so that other calls do not pay for its stack frame.
[[gnu::noinline]] void Channel::run_traced(const Signature& signature,
                                           os::FunctionRef<void()> body) {
  const trace::TimedCall timed({.kind = trace::Kind::collective,
                                .numbers = {calls_, bytes_of(signature)},
                                .name = name_of(signature.operation),
                                .group = std::string_view(health_.name())});
  run_untraced(signature, body);
}

void Channel::run_untraced(const Signature& signature, os::FunctionRef<void()> body) {
  // Peers hold this line from two exchanges ago. Winning it back overlaps with staging.
  os::prefetch_to_write(&segment_.header(local_rank(), 1 - turn_));
  if (health_.broken()) health_.raise();
  ++calls_;
  finished_ = false;
  deferral_ = {};
  call_timeout_.reset();
  fingerprint_ = fingerprint_of(signature);
  if (!signature.extents.empty()) {
    Member& self = segment_.member(local_rank());
    self.extent_count = signature.extents.size();
    std::copy_n(signature.extents.begin(), std::min(signature.extents.size(), self.extents.size()),
                self.extents.begin());
  }
  try {
    body();
  } catch (...) {
    give_up();
    throw;
  }
  finish();
}

Timeouts Channel::timeouts() const {
  Timeouts timeouts = health_.timeouts();
  timeouts.timeout = call_timeout_.value_or(timeouts.timeout);
  return timeouts;
}

void Channel::give_up() {
  if (!finished_) health_.report_giving_up(where());
}

void Channel::finish() {
  finished_ = true;
  // Release: pairs with the acquire in find_lost_peer().
  segment_.member(local_rank()).finished_calls.store(calls_, std::memory_order_release);
}

// This rank's own flag is skipped: its line may be in a peer's cache by now.
template <class HasArrived>
int Channel::first_missing(int from, const HasArrived& has_arrived) const {
  while (from < local_size() && (from == local_rank() || has_arrived(from))) ++from;
  return from;
}

// Sleepers all wait for every rank, so only the last to arrive has anything to tell them. Of ranks
// that arrive together, the fence in has_sleepers() lets at least one see all the others.
template <class HasArrived>
void Channel::wake_if_last(const HasArrived& has_arrived) {
  os::Bell& bell = segment_.control().bell;
  if (bell.has_sleepers() && first_missing(0, has_arrived) == local_size()) bell.wake();
}

template <class HasArrived>
void Channel::wait_for_all(const HasArrived& has_arrived) {
  int next = 0;
  const auto all_arrived = [&] {
    next = first_missing(next, has_arrived);
    return next == local_size();
  };
  if (all_arrived()) return;
  Deadline deadline(timeouts());
  Stall stall;
  os::wait_until(
      segment_.control().bell, [&] { return all_arrived() || is_spoilt(); },
      [&](os::Seconds waited) { check_wait(has_arrived, waited, deadline, stall); });
  // A group that broke in a later call does not spoil this one.
  if (!all_arrived()) health_.raise();
}

std::vector<int> Channel::missing_local_ranks(os::FunctionRef<bool(int)> has_arrived) const {
  std::vector<int> missing;
  for (int peer = 0; peer < local_size(); ++peer) {
    if (!has_arrived(peer)) missing.push_back(peer);
  }
  return missing;
}

void Channel::check_wait(os::FunctionRef<bool(int)> has_arrived, os::Seconds waited,
                         Deadline& deadline, Stall& stall) {
  auto failure = find_lost_peer();
  // The flags are read after the deaths, since a peer may have done its part and then gone.
  const std::vector<int> missing = missing_local_ranks(has_arrived);
  if (missing.empty()) return;
  // A deadlock comes first, since its error may be what a peer has died of.
  health_.check_deadlock(stall, waited,
                         [&] { return health_.wait_for(ranks_at(missing), where()); });
  if (!failure) {
    // One warning is enough: from the lowest rank that waits.
    const auto missing_below = std::ranges::lower_bound(missing, local_rank()) - missing.begin();
    failure = deadline.check(waited - deferral_, where(), ranks_at(missing),
                             missing_below == local_rank() && deferral_.count() == 0);
  }
  if (failure) health_.report(*failure);
}

void Channel::open() {
  Header& mine = segment_.header(local_rank(), turn_);
  mine.fingerprint = fingerprint_;
  // Release: pairs with the acquire below, after which peers read the header and the first window.
  mine.exchange.store(exchange_, std::memory_order_release);
  const auto has_opened = [&](int peer) {
    return segment_.header(peer, turn_).exchange.load(std::memory_order_acquire) >= exchange_;
  };
  // Ranks that are in step see each other here, without a fence or a pause in between.
  int next = 0;
  for (int look = 0; look < tuning_.quick_looks && next < local_size(); ++look) {
    next = first_missing(next, has_opened);
  }
  wake_if_last(has_opened);
  if (next < local_size()) wait_for_all(has_opened);
  for (int peer = 0; peer < local_size(); ++peer) {
    if (peer != local_rank() && segment_.header(peer, turn_).fingerprint != fingerprint_) {
      return compare_calls();
    }
  }
}

std::uint64_t Channel::arrive() {
  // Release: pairs with the acquire in await(), after which peers read or reuse windows.
  segment_.steps(local_rank()).value.store(++step_, std::memory_order_release);
  wake_if_last([&](int peer) {
    return segment_.steps(peer).value.load(std::memory_order_acquire) >= step_;
  });
  return step_;
}

void Channel::await(std::uint64_t step) {
  wait_for_all(
      [&](int peer) { return segment_.steps(peer).value.load(std::memory_order_acquire) >= step; });
}

std::optional<Failure> Channel::find_lost_peer() const {
  for (const Departure& gone : health_.departures()) {
    const int local_rank = health_.rank_map().local_rank_of(gone.rank);
    if (segment_.member(local_rank).finished_calls.load(std::memory_order_acquire) < calls_) {
      return Failure{FailureKind::peer, gone.rank,
                     fmt::format("{}: {} before it finished this call.", where(), gone.how)};
    }
  }
  return std::nullopt;
}

void Channel::expect_peers_in_call() {
  // Pairs with the fences in Health::adopt() and in its bells: if this rank has read a write that a
  // peer made after it gave up, it also sees that it gave up.
  std::atomic_thread_fence(std::memory_order_acquire);
  Control& control = segment_.control();
  if (!health_.broken() && control.anyone_left.load(std::memory_order_relaxed) == 0) return;
  os::wait_until(
      control.bell, [&] { return health_.broken(); },
      [&](os::Seconds /*waited*/) { check_peers(); });
  health_.raise();
}

bool Channel::is_spoilt() {
  constexpr os::Seconds time_to_finish{2};
  if (!health_.broken()) return false;
  if (!broken_since_) broken_since_ = os::Clock::now();
  return !health_.breaks_after(calls_) || os::Clock::now() - *broken_since_ > time_to_finish;
}

void Channel::check_peers() {
  if (const auto failure = find_lost_peer()) health_.report(*failure);
  if (is_spoilt()) health_.raise();
}

void Channel::check_waiting_for(std::span<const int> missing, os::Seconds waited,
                                Deadline& deadline) {
  check_peers();
  if (const auto failure = deadline.check(waited, where(), ranks_at(missing), true)) {
    health_.report(*failure);
    health_.raise();
  }
}

void Channel::fail(FailureKind kind, int rank, const std::string& what) {
  health_.report({kind, rank, fmt::format("{}: {}", where(), what)});
  health_.raise();
}

std::vector<int> Channel::ranks_at(std::span<const int> local_ranks) const {
  std::vector<int> ranks;
  for (const int local_rank : local_ranks)
    ranks.push_back(health_.rank_map().local_ranks()[index(local_rank)]);
  return ranks;
}

Channel::Caller Channel::caller_at(int local_rank) const {
  const Member& member = segment_.member(local_rank);
  return {health_.rank_map().local_ranks()[index(local_rank)],
          {segment_.header(local_rank, turn_).fingerprint, member.extent_count, member.extents}};
}

Channel::Caller Channel::model_caller() const { return caller_at(model_local_rank()); }

int Channel::model_local_rank() const {
  int local_rank = 0;
  while (local_rank < local_size() &&
         segment_.header(local_rank, turn_).fingerprint.shape().is_flat())
    ++local_rank;
  return local_rank % local_size();
}

// For calls that are not all the same. Every rank comes to the same conclusion.
[[gnu::noinline]] void Channel::compare_calls() {
  const int model = model_local_rank();
  for (int local_rank = 0; local_rank < local_size(); ++local_rank) {
    if (!segment_.header(local_rank, turn_)
             .fingerprint.matches(segment_.header(model, turn_).fingerprint)) {
      fail_with_mismatch(caller_at(local_rank), caller_at(model));
    }
  }
}

void Channel::fail_with_mismatch(const Caller& one, const Caller& other) {
  const auto& [low, high] =
      std::minmax(one, other, [](auto& a, auto& b) { return a.rank < b.rank; });
  const bool look_alike = describe(low.call) == describe(high.call);
  const bool is_training = low.call.fingerprint.operation == Operation::backward ||
                           high.call.fingerprint.operation == Operation::backward;
  std::string_view hint = look_alike ? " Their types or shapes differ." : "";
  if (is_training) hint = " Does one have fewer batches, or a backward pass that the other lacks?";
  health_.report(
      {FailureKind::mismatch, high.rank,
       fmt::format("{}: rank {} called {}, but rank {} called {}.{}\n"
                   "Every rank must make the same calls in the same order.",
                   where(), high.rank, describe(high.call), low.rank, describe(low.call), hint),
       calls_});
  health_.raise();
}

std::string Channel::where() const {
  if (fingerprint_.operation == Operation::join) {
    return fmt::format("joining group \"{}\"", health_.name());
  }
  return fmt::format("{}, call {} on group \"{}\"", name_of(fingerprint_.operation), calls_ - 1,
                     health_.name());
}

}  // namespace shoal::comm
