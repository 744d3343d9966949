#include "comm/shm/health.h"

#include <fmt/format.h>
#include <shoal/error.h>

#include <algorithm>
#include <exception>
#include <utility>

namespace shoal::comm {
namespace {

// A rank that drops its group is usually on its way out. Letting it exit first keeps its peers'
// errors from reaching the launcher before the real cause does.
constexpr os::Seconds time_to_exit{1};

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

Health::Health(const Segment& segment, const RankMap& rank_map, std::string name, Timeouts timeouts)
    : segment_(segment),
      rank_map_(rank_map),
      control_(segment.control()),
      name_(std::move(name)),
      timeout_(timeouts.timeout),
      warn_after_(timeouts.warn_after),
      peers_(index(segment.local_size())),
      living_(peers_.size()) {}

std::optional<Failure> Health::failure() const {
  const int failed_member = control_.failed_member.load(std::memory_order_acquire);
  if (failed_member == 0) return std::nullopt;
  const Member& member = segment_.member(failed_member - 1);
  return Failure{member.failure_kind, member.failure_rank, member.failure_message.data(),
                 member.failure_call};
}

bool Health::breaks_after(std::uint64_t call) const {
  const auto first = failure();
  return first && first->call > call && !has_left_.load(std::memory_order_relaxed);
}

std::exception_ptr Health::cause() const {
  unheard_exchange_.store(0, std::memory_order_relaxed);
  const auto first = failure();
  if (!first) {
    return std::make_exception_ptr(
        Error(fmt::format("rank {} has left group \"{}\", because it gave up an unfinished call.",
                          rank_map_.rank(), name_)));
  }
  if (first->kind == FailureKind::mismatch)
    return std::make_exception_ptr(MismatchError(first->message));
  if (first->kind == FailureKind::timeout)
    return std::make_exception_ptr(TimeoutError(first->message));
  return std::make_exception_ptr(PeerError(first->message, first->rank));
}

void Health::report(const Failure& failure) {
  if (adopt(failure) && tell_) tell_(failure);
}

bool Health::adopt(const Failure& failure) {
  const std::scoped_lock lock(mutex_);
  if (broken()) {
    // Pairs with the fence in Channel::expect_peers_in_call(), as does the one in ring() below.
    std::atomic_thread_fence(std::memory_order_release);
    return false;
  }
  Member& self = segment_.member(segment_.local_rank());
  self.failure_kind = failure.kind;
  self.failure_rank = failure.rank;
  self.failure_call = failure.call;
  failure.message.copy(self.failure_message.data(), self.failure_message.size() - 1);
  std::int32_t nobody = 0;
  // Release: pairs with the acquires in broken() and failure(). The loser raises the winner's
  // cause.
  const bool is_first = control_.failed_member.compare_exchange_strong(
      nobody, segment_.local_rank() + 1, std::memory_order_acq_rel);
  control_.bell.ring();
  for (int rank = 0; rank < segment_.local_size(); ++rank) segment_.home(rank).mail_bell.ring();
  return is_first;
}

void Health::report_giving_up(std::string_view where) {
  if (in_forked_child()) return;  // A signal handler has forked in the middle of the call.
  report({FailureKind::peer, rank_map_.rank(),
          fmt::format("{}: rank {} {}", where, rank_map_.rank(), describe_current_exception())});
}

Wait Health::wait_for(std::span<const int> ranks, std::string_view where, bool for_any) const {
  Wait wait{.text = fmt::format("rank {} (process {}) waits for {}{} in {}", rank_map_.rank(),
                                os::process_id(), for_any && ranks.size() > 1 ? "any of " : "",
                                list_ranks(ranks), where),
            .for_any = for_any,
            .timeout = static_cast<std::uint64_t>(std::min(timeouts().timeout.count(), 1e9))};
  const auto has_left = [&](int rank) {
    // Relaxed: the wait is described again at each check.
    return rank_map_.is_local(rank) && segment_.member(rank_map_.local_rank_of(rank))
                                               .has_left.load(std::memory_order_relaxed) != 0;
  };
  if (std::ranges::any_of(ranks, has_left)) return wait;  // It is about to end, with a PeerError.
  for (const int rank : ranks) {
    // No process has the id zero, so a rank on another node is never found to be waiting.
    wait.pids.push_back(rank_map_.is_local(rank) ? segment_.pid(rank_map_.local_rank_of(rank)) : 0);
  }
  return wait;
}

void Health::check_deadlock(Stall& stall, os::Seconds waited, os::FunctionRef<Wait()> describe) {
  if (auto verdict = stall.check(waited, describe)) {
    report({FailureKind::mismatch, rank_map_.rank(), *std::move(verdict)});
  }
}

void Health::leave() {
  control_.anyone_left.store(1, std::memory_order_relaxed);
  // Release: pairs with the acquire in departures(), whose caller then re-reads this rank's flags.
  segment_.member(segment_.local_rank()).has_left.store(1, std::memory_order_release);
  // Release: pairs with the acquire in broken(). A thread that then gives its array back to the
  // program does so after the stores above, which a peer that reads the array relies on.
  has_left_.store(true, std::memory_order_release);
  control_.bell.ring();  // Its fence does the same for this thread.
  segment_.home().mail_bell.ring();
}

std::uint64_t Health::last_exchange_of(int local_rank) const {
  std::uint64_t flag = 0;
  for (const Header& header : segment_.home(local_rank).headers) {
    flag = std::max(flag, header.flag.load(std::memory_order_acquire));
  }
  return flag >> Header::difference_bits;
}

// Nobody waits here. Of a root and a rank that has missed or refused its broadcast, the later to
// end sees that the other has.
std::optional<std::string> Health::end() {
  const int me = segment_.local_rank();
  const std::uint64_t unheard = unheard_exchange_.load(std::memory_order_relaxed);
  // Relaxed, here and below: `is_ending` orders them.
  Member& mine = segment_.member(me);
  mine.unheard_exchange.store(unheard, std::memory_order_relaxed);
  mine.unheard_call.store(unheard_call_.load(std::memory_order_relaxed), std::memory_order_relaxed);
  if (mine.is_ending.exchange(true, std::memory_order_seq_cst)) return std::nullopt;
  const auto is_ending = [&](int local_rank) {
    return segment_.member(local_rank).is_ending.load(std::memory_order_seq_cst);
  };
  const auto missed = [&](int root, int absent) {
    return fmt::format(
        "rank {} has ended without making a broadcast on group \"{}\" that rank {} "
        "has made as its root.\nEvery rank must make the same calls in the same order.",
        rank_map_.local_ranks()[index(absent)], name_, rank_map_.local_ranks()[index(root)]);
  };
  for (int root = 0; root < segment_.local_size(); ++root) {
    if (!is_ending(root)) continue;
    const Member& theirs = segment_.member(root);
    const std::uint64_t exchange = theirs.unheard_exchange.load(std::memory_order_relaxed);
    if (exchange == 0) continue;
    const std::uint64_t call = theirs.unheard_call.load(std::memory_order_relaxed);
    const auto first = failure();
    if (first && first->call != 0 && first->call <= call) return first->message;
    if (!broken() && exchange > last_exchange_of(me)) return missed(root, me);
  }
  if (unheard == 0) return std::nullopt;
  const std::vector<Departure> gone = departures();
  for (int peer = 0; peer < segment_.local_size(); ++peer) {
    const int rank = rank_map_.local_ranks()[index(peer)];
    const bool has_gone = is_ending(peer) || std::ranges::count(gone, rank, &Departure::rank) > 0;
    if (has_gone && last_exchange_of(peer) < unheard) return missed(me, peer);
  }
  return std::nullopt;
}

void Health::watch_members() {
  const std::scoped_lock lock(mutex_);
  for (int rank = 0; rank < segment_.local_size(); ++rank) {
    Peer& peer = peers_[index(rank)];
    if (peer.pid != 0 || rank == segment_.local_rank()) continue;
    peer.pid = segment_.pid(rank);
    if (peer.pid != 0) living_[index(rank)] = os::Process::watch(peer.pid);
  }
}

std::vector<Departure> Health::departures() {
  watch_members();
  const std::scoped_lock lock(mutex_);
  const auto departure = [&](std::size_t local_rank, bool failed, std::string_view how) {
    const int rank = rank_map_.local_ranks()[local_rank];
    return Departure{rank, failed,
                     fmt::format("rank {} (process {}) {}", rank, peers_[local_rank].pid, how)};
  };
  for (const std::size_t local_rank : os::Process::ended(living_)) {
    const auto ending = std::exchange(living_[local_rank], nullptr)->ending();
    dead_.insert(
        ending && ending->signal != 0 ? dead_.begin() : dead_.end(),
        departure(local_rank, ending && !ending->clean(), ending ? ending->describe() : "ended"));
  }
  std::vector<Departure> gone = dead_;
  for (int local_rank = 0; local_rank < segment_.local_size(); ++local_rank) {
    if (!living_[index(local_rank)] ||
        segment_.member(local_rank).has_left.load(std::memory_order_acquire) == 0) {
      continue;
    }
    auto& since = peers_[index(local_rank)].seen_leaving;
    if (!since) since = os::Clock::now();
    if (os::Clock::now() - *since >= time_to_exit) {
      gone.push_back(departure(index(local_rank), false, "left the group"));
    }
  }
  return gone;
}

}  // namespace shoal::comm
