#include "comm/health.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <shoal/error.h>

#include <algorithm>
#include <exception>
#include <utility>

namespace shoal::comm {
namespace {

// A rank that drops its group is usually on its way out. Letting it exit first keeps its peers'
// errors from reaching the launcher before the real cause does.
constexpr os::Seconds time_to_exit{1};

std::string list_ranks(std::span<const int> ranks) {
  const auto shown = ranks.first(std::min<std::size_t>(ranks.size(), 16));
  const std::size_t more = ranks.size() - shown.size();
  return fmt::format("rank{} {}{}", ranks.size() == 1 ? "" : "s", fmt::join(shown, ", "),
                     more > 0 ? fmt::format(" and {} more", more) : "");
}

std::string describe_current_exception() {
  try {
    throw;
  } catch (const Error& error) {
    return fmt::format("failed: {}", error.what());
  } catch (const std::bad_alloc&) {
    return "ran out of memory.";
  } catch (...) {
    return "was interrupted.";
  }
}

}  // namespace

std::optional<Failure> Deadline::check(os::Seconds waited, std::string_view where,
                                       std::span<const int> missing, bool may_warn) {
  if (missing.empty()) return std::nullopt;
  if (waited >= patience_.timeout) {
    return Failure{FailureKind::timeout, missing.front(),
                   fmt::format("{}: timed out after {:g} s waiting for {}.\nIf it is only slow, "
                               "pass a longer `timeout` to setup().",
                               where, patience_.timeout.count(), list_ranks(missing))};
  }
  if (waited >= patience_.warn_after && may_warn && !warned_) {
    warned_ = true;
    os::warn(fmt::format("warning: {}: still waiting for {} after {:g} s; the timeout is {:g} s.",
                         where, list_ranks(missing), patience_.warn_after.count(),
                         patience_.timeout.count()));
  }
  return std::nullopt;
}

Health::Health(const Segment& segment, std::string name, Patience patience)
    : segment_(segment),
      control_(segment.control()),
      name_(std::move(name)),
      patience_(patience),
      peers_(index(segment.size())),
      living_(peers_.size()) {}

std::exception_ptr Health::cause() const {
  const int failed_member = control_.failed_member.load(std::memory_order_acquire);
  if (failed_member == 0) {
    return std::make_exception_ptr(
        Error(fmt::format("rank {} has left group \"{}\", because it gave up an unfinished call.",
                          segment_.rank(), name_)));
  }
  const Member& member = segment_.member(failed_member - 1);
  const std::string message = member.failure_message.data();
  if (member.failure_kind == FailureKind::mismatch)
    return std::make_exception_ptr(MismatchError(message));
  if (member.failure_kind == FailureKind::timeout)
    return std::make_exception_ptr(TimeoutError(message));
  return std::make_exception_ptr(PeerError(message, member.failure_rank));
}

void Health::report(const Failure& failure) {
  const std::scoped_lock lock(mutex_);
  if (broken()) return std::atomic_thread_fence(std::memory_order_release);
  Member& self = segment_.member(segment_.rank());
  self.failure_kind = failure.kind;
  self.failure_rank = failure.rank;
  failure.message.copy(self.failure_message.data(), self.failure_message.size() - 1);
  std::int32_t nobody = 0;
  // Release: pairs with the acquire in broken() and cause(). The loser raises the winner's cause.
  control_.failed_member.compare_exchange_strong(nobody, segment_.rank() + 1,
                                                 std::memory_order_acq_rel);
  control_.bell.ring();
  for (int rank = 0; rank < segment_.size(); ++rank) segment_.member(rank).mail_bell.ring();
}

void Health::report_giving_up(std::string_view where) {
  report({FailureKind::peer, segment_.rank(),
          fmt::format("{}: rank {} {}", where, segment_.rank(), describe_current_exception())});
}

void Health::leave() {
  has_left_.store(true, std::memory_order_relaxed);
  Member& self = segment_.member(segment_.rank());
  // Release: pairs with the acquire in departures(), whose caller then re-reads this rank's flags.
  self.has_left.store(1, std::memory_order_release);
  control_.anyone_left.store(1, std::memory_order_relaxed);
  control_.bell.ring();
  self.mail_bell.ring();
}

void Health::watch_members() {
  const std::scoped_lock lock(mutex_);
  for (int rank = 0; rank < segment_.size(); ++rank) {
    Peer& peer = peers_[index(rank)];
    if (peer.pid != 0 || rank == segment_.rank()) continue;
    peer.pid = segment_.member(rank).pid.load(std::memory_order_relaxed);
    if (peer.pid != 0) living_[index(rank)] = os::Process::watch(peer.pid);
  }
}

std::vector<Departure> Health::departures() {
  watch_members();
  const std::scoped_lock lock(mutex_);
  const auto say = [&](std::size_t rank, std::string_view how) {
    return fmt::format("rank {} (process {}) {}", rank, peers_[rank].pid, how);
  };
  for (const std::size_t rank : os::Process::ended(living_)) {
    const auto ending = std::exchange(living_[rank], nullptr)->ending();
    dead_.insert(ending && ending->signal != 0 ? dead_.begin() : dead_.end(),
                 {static_cast<int>(rank), ending && !ending->clean(),
                  say(rank, ending ? ending->describe() : "ended")});
  }
  std::vector<Departure> gone = dead_;
  for (int rank = 0; rank < segment_.size(); ++rank) {
    if (!living_[index(rank)] ||
        segment_.member(rank).has_left.load(std::memory_order_acquire) == 0) {
      continue;
    }
    auto& since = peers_[index(rank)].seen_leaving;
    if (!since) since = os::Clock::now();
    if (os::Clock::now() - *since >= time_to_exit) {
      gone.push_back({rank, false, say(index(rank), "left the group")});
    }
  }
  return gone;
}

}  // namespace shoal::comm
