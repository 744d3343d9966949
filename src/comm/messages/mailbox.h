#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <span>

#include "comm/core/standby.h"
#include "comm/messages/protocol.h"
#include "comm/shm/health.h"

namespace shoal::comm {

/// A group's sends and receives. Thread-safe, and independent of its collectives.
///
/// Whoever waits for a transfer drives the Protocol, for all of them. A Standby does while nobody
/// waits.
class Mailbox {
 public:
  /// Its destructor needs all transfers to be done.
  Mailbox(const Segment& segment, Health& health, const GroupLink* group_link);

  /// Returns whether it is a send that is done at once. Otherwise nothing has happened.
  bool try_send(const Message& message);

  /// Posts these, and returns once all are done. If it throws, nothing refers to them any more.
  void run(std::span<Transfer> transfers);

  void submit(Transfer& transfer);

  // These are for a transfer from submit().

  /// Does what needs no wait.
  void poll();
  void wait(Transfer& transfer);
  void wait_for(const Transfer& transfer, os::Seconds timeout);
  /// The rank must have left its group.
  void end_all();

 private:
  using Lock = std::unique_lock<std::mutex>;
  class Attendance;

  /// Worked out once for all transfers.
  struct Absences {
    Absences(std::vector<Departure> departures, const RankMap& rank_map);

    std::vector<Departure> all;
    std::map<int, const Departure*> by_rank;
    const Departure* failed = nullptr;
    std::vector<int> present;  ///< Those that a receive from any rank can still hear from.
  };

  void post(Transfer& transfer);
  bool advance();
  void fail_all_with_current_exception();
  void wake_other_drivers();
  void drive(Lock& lock, Transfer& awaited);
  void drive_patiently(os::FunctionRef<bool()> done, Transfer* awaited, os::Seconds timeout);
  bool check(Transfer* awaited);
  void check_deadlock(const Transfer& transfer, Stall& stall, os::Seconds waited);
  void add_remote_departures(std::vector<Departure>& gone) const;
  [[nodiscard]] std::optional<Failure> find_loss(const Absences& gone) const;
  std::optional<Failure> find_timeout(Transfer* transfer, const Absences& gone);
  void give_up(Transfer& transfer);
  void work(Lock& lock);
  void look_in(Lock& lock);
  Lock lock_ahead_of_drivers();

  const RankMap& rank_map_;
  const GroupLink* group_link_;  ///< Null in a group on one node.
  Health& health_;
  os::Bell& bell_;
  std::atomic<int> sleepers_{0};
  std::atomic<int> held_up_{0};  ///< Callers that wait for the mutex.

  std::mutex mutex_;  ///< Guards all that follows.
  Protocol protocol_;
  bool has_advanced_ = false;  ///< Since the last look_in().
  Standby standby_;
};

}  // namespace shoal::comm
