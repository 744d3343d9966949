#include "comm/shm/channel.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "os/hints.h"
#include "trace/call.h"

namespace shoal::comm {

Channel::Channel(const Segment& segment, Health& health)
    : segment_(segment),
      health_(health),
      flags_(segment),
      tuning_(choose_tuning({.ranks = segment.local_size()})),
      pointers_(2 * (index(segment.local_size()) + 1)) {}

void Channel::adapt(const Tuning& tuning, std::span<const Place> places) {
  tuning_ = tuning;
  neighbourhoods_ = Neighbourhoods(places);
  reached_by_all_ = step_;
  if (local_size() > tuning.most_flat_ranks) flags_.use_tree(TreeShape(places, tuning.fan_in));
}

void Channel::run(const Signature& signature, os::FunctionRef<void()> body) {
  trace::is_on() ? run_traced(signature, body) : run_untraced(signature, body);
}

// Apart, so that other calls do not pay for its stack frame.
[[gnu::noinline]] void Channel::run_traced(const Signature& signature,
                                           os::FunctionRef<void()> body) {
  const trace::TimedCall timed({.kind = trace::Kind::collective,
                                .numbers = {calls_ - (has_begun_ ? 1 : 0), bytes_of(signature)},
                                .name = name_of(signature.operation),
                                .group = std::string_view(health_.name())});
  run_untraced(signature, body);
}

void Channel::begin(const Signature& signature) {
  // Peers hold this line from its last exchange. Winning it back overlaps with staging.
  os::prefetch_to_write(&segment_.header(local_rank(), exchange_ + 1));
  ++calls_;
  finished_ = false;
  deferral_ = {};
  call_timeout_.reset();
  fingerprint_ = fingerprint_of(signature);
  extents_ = signature.extents;
}

void Channel::run_untraced(const Signature& signature, os::FunctionRef<void()> body) {
  // A call that has started may still end well, if the group broke only after it.
  if (!std::exchange(has_begun_, false)) {
    if (health_.broken()) health_.raise();
    begin(signature);
  }
  try {
    body();
  } catch (...) {
    is_published_ = false;
    give_up();
    throw;
  }
  finish();
}

Job::Stage Channel::start(const Signature& signature, os::FunctionRef<void()> body) noexcept {
  if (!has_begun_ && health_.broken()) return Job::Stage::complete;
  if (!std::exchange(has_begun_, true)) begin(signature);
  if (!is_published_) {
    only_starts_ = true;
    try {
      body();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): run() meets it again.
    }
    only_starts_ = false;
  }
  if (!is_published_) return Job::Stage::unstarted;
  if (goes_on_) return Job::Stage::complete;
  if (int next = 0; flags_.have_all_passed(opening_mark(exchange_), next)) {
    return opening_.is_all ? Job::Stage::complete : Job::Stage::joined;
  }
  return health_.broken() ? Job::Stage::joined : Job::Stage::waiting;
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
  segment_.home().finished_calls.value.store(calls_, std::memory_order_release);
}

void Channel::wait_for_all(Mark mark, int next) {
  const auto all_arrived = [&] { return flags_.have_all_passed(mark, next); };
  if (all_arrived()) return;
  Deadline deadline(timeouts());
  Stall stall;
  os::wait_until(
      segment_.control().bell, [&] { return all_arrived() || is_spoilt(); },
      [&](os::Seconds waited) { check_wait(mark, waited, deadline, stall); },
      [&] { remind(mark); });
  // A group that broke in a later call does not spoil this one.
  if (!all_arrived()) health_.raise();
}

void Channel::remind(Mark mark) const {
  for (int peer = 0; peer < local_size(); ++peer) {
    StandbyFlag& standby = segment_.home(peer).for_collectives;
    if (standby.is(StandbyFlag::State::unattended) && !flags_.has_passed(peer, mark)) {
      standby.nudge();
    }
  }
}

void Channel::check_wait(Mark mark, os::Seconds waited, Deadline& deadline, Stall& stall) {
  auto failure = find_lost_peer();
  // The flags are read after the deaths, since a peer may have done its part and then gone.
  std::vector<int> missing;
  for (int peer = 0; peer < local_size(); ++peer) {
    if (!flags_.has_passed(peer, mark)) missing.push_back(peer);
  }
  if (int next = 0; missing.empty() || flags_.have_all_passed(mark, next)) return;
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

// Returns false if that would wait, and the call only starts.
bool Channel::prepare(const Opening& opening) {
  // All ranks must have left the exchange whose memory this one will use.
  const std::uint64_t lead = opening.lone_writer ? slot_count - 2 : 0;
  if (opened_by_all_ + lead < exchange_) {
    const Mark needed = opening_mark(exchange_ - lead);
    if (int next = 0; only_starts_ && !flags_.have_all_passed(needed, next)) return false;
    wait_for_all(needed);
    opened_by_all_ = needed.number;
  }
  ++exchange_;
  opening_ = opening;
  first_ = opening.lone_writer ? First::in_slot : First::in_window;
  if (opening.bytes <= sizeof(Header::payload) && !opening.has_key) first_ = First::in_note;
  return true;
}

void Channel::publish(os::FunctionRef<void()> conclude) {
  segment_.header(local_rank(), exchange_).fingerprint = fingerprint_;
  if (fingerprint_.form >= Form::shaped) {
    Extents& mine = segment_.home().extents[exchange_ % slot_count];
    mine.count = extents_.size();
    std::copy_n(extents_.begin(), std::min(extents_.size(), mine.first.size()), mine.first.begin());
  }
  Tree::Cargo cargo{.has_key = opening_.has_key};
  if (has_tree() && opening_.is_gathered && first_ == First::in_note) {
    first_ = First::on_board;
    cargo = {.packed_bytes = opening_.bytes, .board = board()};
  }
  is_concluded_ = has_tree();
  flags_.open(exchange_, cargo, conclude);
  is_published_ = true;
  goes_on_ = opening_.lone_writer == local_rank() && may_go_on();
  if (only_starts_ || goes_on_) flags_.ring(opening_mark(exchange_));
}

// Only one rank may, whatever each has called. All others compare the calls, so none is misled.
bool Channel::may_go_on() {
  // In a late exit handler, no later call would tell it. Relaxed: the flag is this rank's own.
  if (segment_.member(local_rank()).is_ending.load(std::memory_order_relaxed)) return false;
  std::atomic<std::uint64_t>& gone_on = segment_.control().gone_on.value;
  count_write(&gone_on);
  // Relaxed: only the order of its own changes counts.
  std::uint64_t last = gone_on.load(std::memory_order_relaxed);
  return last / max_ranks < exchange_ &&
         gone_on.compare_exchange_strong(last, (exchange_ * max_ranks) + index(local_rank()),
                                         std::memory_order_relaxed);
}

void Channel::meet() {
  is_published_ = false;
  if (goes_on_) {
    health_.go_on_from(exchange_, calls_);
    // The next exchange will look at these.
    if (has_tree()) return __builtin_prefetch(&flags_.tree()->top(exchange_ + 2));
    for (int peer = 0; peer < local_size(); ++peer) {
      if (peer != local_rank()) __builtin_prefetch(&segment_.header(peer, exchange_ + 2));
    }
    return;
  }
  const Mark mark = opening_mark(exchange_);
  // Ranks that are in step see each other here, without a fence or a pause in between.
  int next = 0;
  bool have_all_opened = false;
  for (int look = 0; look < tuning_.quick_looks && !have_all_opened; ++look) {
    have_all_opened = flags_.have_all_passed(mark, next);
  }
  flags_.ring(mark);
  if (!have_all_opened) wait_for_all(mark, next);
  opened_by_all_ = exchange_;
  health_.go_on_from(0, 0);
  if (!are_calls_equal()) compare_calls();
}

bool Channel::are_calls_equal() const {
  if (has_tree()) {
    // Relaxed: this rank has acquired the same value.
    const Header& top = flags_.tree()->top(exchange_);
    return (top.flag.load(std::memory_order_relaxed) & Header::calls_differ) == 0;
  }
  for (int peer = 0; peer < local_size(); ++peer) {
    if (peer != local_rank() && segment_.header(peer, exchange_).fingerprint != fingerprint_) {
      return false;
    }
  }
  return true;
}

bool Channel::keys_agree() const {
  if (has_tree()) {
    const Header& top = flags_.tree()->top(exchange_);
    return (top.flag.load(std::memory_order_relaxed) & Header::keys_differ) == 0;
  }
  for (int peer = 0; peer < local_size(); ++peer) {
    if (std::memcmp(note(peer), note(local_rank()), sizeof(std::uint64_t)) != 0) return false;
  }
  return true;
}

std::byte* Channel::conclusion() const {
  if (!is_concluded_) return nullptr;
  if (opening_.bytes > sizeof(Header::payload)) return segment_.window(0, exchange_, 3);
  return flags_.tree()->top(exchange_).payload.data();
}

std::uint64_t Channel::arrive() {
  // A tree counts only so many steps at once.
  if (has_tree() && reached_by_all_ + slot_count <= step_) await(step_ + 1 - slot_count);
  flags_.arrive(++step_);
  flags_.ring({Mark::Kind::step, step_});
  return step_;
}

void Channel::await(std::uint64_t step) {
  wait_for_all({Mark::Kind::step, step});
  reached_by_all_ = std::max(reached_by_all_, step);
}

std::optional<Failure> Channel::find_lost_peer() const {
  for (const Departure& gone : health_.departures()) {
    const int local_rank = health_.rank_map().local_rank_of(gone.rank);
    if (segment_.home(local_rank).finished_calls.value.load(std::memory_order_acquire) < calls_) {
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
  const Extents& extents = segment_.home(local_rank).extents[exchange_ % slot_count];
  return {health_.rank_map().local_ranks()[index(local_rank)],
          {segment_.header(local_rank, exchange_).fingerprint, extents.count, extents.first}};
}

Channel::Caller Channel::model_caller() const { return caller_at(model_local_rank()); }

int Channel::model_local_rank() const {
  int local_rank = 0;
  while (local_rank < local_size() &&
         segment_.header(local_rank, exchange_).fingerprint.shape().is_flat())
    ++local_rank;
  return local_rank % local_size();
}

// For calls that are not all the same. Every rank comes to the same conclusion.
[[gnu::noinline]] void Channel::compare_calls() {
  // A tree has neither packed the payloads nor concluded.
  is_concluded_ = false;
  if (first_ == First::on_board) first_ = First::in_note;
  const int model = model_local_rank();
  for (int local_rank = 0; local_rank < local_size(); ++local_rank) {
    if (!segment_.header(local_rank, exchange_)
             .fingerprint.matches(segment_.header(model, exchange_).fingerprint)) {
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
