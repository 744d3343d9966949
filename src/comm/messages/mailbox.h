#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include "comm/messages/matcher.h"
#include "comm/shm/health.h"

namespace shoal::comm {

/// A group's sends and receives. Thread-safe, and independent of its collectives.
///
/// A blocking call drives the Matcher itself. A thread, started on first need, drives it while
/// background transfers are unfinished.
class Mailbox {
 public:
  Mailbox(const Segment& segment, Health& health, const GroupLink* group_link);
  Mailbox(const Mailbox&) = delete;
  Mailbox& operator=(const Mailbox&) = delete;
  /// The rank must have left its group, so that unfinished transfers end.
  ~Mailbox();

  /// Returns the peer once the message has been sent or received.
  int run(Message message);

  TransferPtr submit(Message message);

  /// Waits for a transfer from submit().
  void wait(Transfer& transfer);

 private:
  /// Worked out once for all transfers.
  struct Absences {
    Absences(std::vector<Departure> departures, const RankMap& rank_map);

    std::vector<Departure> all;
    std::map<int, const Departure*> by_rank;
    const Departure* failed = nullptr;
    std::vector<int> present;  ///< Those that a receive from any rank can still hear from.
  };

  TransferPtr post(Message message);
  bool advance();
  void drive(os::FunctionRef<bool()> done, const Transfer* awaited);
  bool check();
  void check_deadlock(const Transfer& transfer, Stall& stall, os::Seconds waited);
  bool has_background_work();
  void add_remote_departures(std::vector<Departure>& gone) const;
  std::optional<Failure> find_failure(Transfer& transfer, const Absences& gone);
  void give_up(const TransferPtr& transfer);
  void work();

  const RankMap& rank_map_;
  const GroupLink* group_link_;  ///< Null in a group on one node.
  Health& health_;
  os::Bell& bell_;

  std::mutex mutex_;  ///< Guards all that follows.
  Matcher matcher_;
  std::condition_variable has_work_;
  bool background_wanted_ = false;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace shoal::comm
