#pragma once

#include <atomic>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "comm/core/failure.h"
#include "comm/core/rank_map.h"
#include "comm/deadlock/stall.h"
#include "comm/shm/segment.h"
#include "os/clock.h"
#include "os/process.h"

namespace shoal::comm {

/// Whether a group still works: who has gone, and the first cause if it broke. Thread-safe.
class Health final : public GroupState {
 public:
  Health(const Segment& segment, const RankMap& rank_map, std::string name, Timeouts timeouts);

  [[nodiscard]] const RankMap& rank_map() const { return rank_map_; }
  [[nodiscard]] const std::string& name() const { return name_; }
  // Relaxed, here and below: the timeout publishes nothing else.
  [[nodiscard]] Timeouts timeouts() const {
    return {.timeout = timeout_.load(std::memory_order_relaxed), .warn_after = warn_after_};
  }
  /// For this rank's waits that start from now on.
  void set_timeout(os::Seconds timeout) { timeout_.store(timeout, std::memory_order_relaxed); }

  [[nodiscard]] bool broken() const override {
    // Acquire: pairs with the releases in adopt() and leave().
    return control_.failed_member.load(std::memory_order_acquire) != 0 ||
           has_left_.load(std::memory_order_acquire);
  }

  /// Whether the group is broken only from a collective after `call` on.
  [[nodiscard]] bool breaks_after(std::uint64_t call) const;

  /// The first cause. The group must be broken.
  [[nodiscard]] std::exception_ptr cause() const;
  [[noreturn]] void raise() const { std::rethrow_exception(cause()); }

  [[nodiscard]] std::optional<Failure> failure() const override;

  /// Breaks the group and wakes all members, unless it is broken already.
  void report(const Failure& failure);
  bool adopt(const Failure& failure) override;

  /// `tell` is called for a first cause that report() is given. Set it before any call.
  void on_report(std::function<void(const Failure&)> tell) { tell_ = std::move(tell); }

  /// Reports that this rank abandons the call at `where`, because of the exception in flight.
  void report_giving_up(std::string_view where);

  /// This rank's wait for all of `ranks`, or with `for_any` for one of them, in the call at
  /// `where`.
  [[nodiscard]] Wait wait_for(std::span<const int> ranks, std::string_view where,
                              bool for_any = false) const;

  /// Makes the check of `stall`, and breaks the group if that finds a deadlock.
  void check_deadlock(Stall& stall, os::Seconds waited, os::FunctionRef<Wait()> describe);

  [[nodiscard]] bool in_forked_child() const { return segment_.in_forked_child(); }

  /// Ends this rank's waits, and tells the others that it will make no more calls.
  void leave();

  /// Notes that this rank has left `exchange` of `call` without hearing whether the peers agree.
  /// Zero says that it has heard since.
  void go_on_from(std::uint64_t exchange, std::uint64_t call) {
    // Relaxed: they matter only once no call runs.
    unheard_exchange_.store(exchange, std::memory_order_relaxed);
    unheard_call_.store(call, std::memory_order_relaxed);
  }

  /// For when this rank leaves or exits. Says what is wrong with a broadcast whose root has gone
  /// on, if nobody else can still learn of that. It answers only once.
  std::optional<std::string> end();

  /// Starts to watch the members that have arrived.
  void watch_members();

  /// The members on this node that have gone, those killed by a signal first.
  std::vector<Departure> departures();

 private:
  [[nodiscard]] std::uint64_t last_exchange_of(int local_rank) const;

  const Segment& segment_;
  const RankMap& rank_map_;
  Control& control_;
  std::function<void(const Failure&)> tell_;
  std::string name_;
  std::atomic<os::Seconds> timeout_;
  os::Seconds warn_after_;
  std::atomic<bool> has_left_{false};
  mutable std::atomic<std::uint64_t> unheard_exchange_{0};
  std::atomic<std::uint64_t> unheard_call_{0};
  DeadlockScope deadlock_scope_{segment_.noticeboard()};

  struct Peer {
    int pid = 0;  ///< Zero until it has arrived.
    std::optional<os::Clock::time_point> seen_leaving;
  };

  std::mutex mutex_;  ///< Guards all that follows.
  std::vector<Peer> peers_;
  std::vector<std::shared_ptr<const os::Process>> living_;  ///< By local rank.
  std::vector<Departure> dead_;
};

}  // namespace shoal::comm
