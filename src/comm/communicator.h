#pragma once

#include <shoal/group.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "comm/call.h"
#include "comm/coll/collectives.h"
#include "comm/core/completion.h"
#include "comm/core/sequencer.h"
#include "comm/messages/mailbox.h"
#include "comm/net/group_link.h"
#include "comm/shm/channel.h"
#include "comm/shm/health.h"
#include "comm/shm/segment.h"

namespace shoal::comm {

class Pending;

/// Who a group is.
struct Membership {
  std::string key;
  std::string name;
  RankMap rank_map;
  std::optional<AddressMap> address_map;  ///< If the rank map has several nodes.
  Timeouts timeouts;
};

/// One rank's membership of a group: what shoal::Group and Python's Group are handles on.
/// Thread-safe. In a forked child, calls throw and the shared memory is not there.
class Communicator : public std::enable_shared_from_this<Communicator> {
 public:
  /// Maps `file`. The group works once all ranks have run the call that join() makes.
  static std::shared_ptr<Communicator> create(const os::Fd& file, const Membership& members);
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;

  [[nodiscard]] int rank() const { return rank_map_.rank(); }
  [[nodiscard]] int size() const { return rank_map_.size(); }
  [[nodiscard]] const std::string& name() const { return health_.name(); }
  [[nodiscard]] const Segment& segment() const { return segment_; }
  [[nodiscard]] const RankMap& rank_map() const { return rank_map_; }
  /// Where these of its ranks are, if the group spans nodes.
  [[nodiscard]] std::optional<AddressMap> addresses_of(const std::vector<int>& ranks) const {
    return group_link_ ? std::optional(group_link_->address_map().part(ranks)) : std::nullopt;
  }
  /// The same on all members, and on no other group's.
  [[nodiscard]] std::uint64_t id() const {
    return group_link_ ? group_link_->id() : segment_.control().nonce;
  }
  [[nodiscard]] Health& health() { return health_; }

  /// Runs `body` as the group's next collective call.
  void run(const Signature& signature, os::FunctionRef<void(Collectives&)> body);
  std::unique_ptr<Pending> submit(Signature signature, std::function<void(Collectives&)> body);

  /// Checks the arguments first.
  void run(const Call& call);
  std::unique_ptr<Pending> submit(Call call);

  /// Is done once the collectives that have been submitted so far are. It involves no other rank.
  std::unique_ptr<Pending> after_queued();

  /// Checks the arguments first. Returns the peer.
  int run(Message message);
  std::unique_ptr<Pending> submit(Message message);

  /// Ends this rank's unfinished calls with an error, and tells the others that it has gone.
  void leave() noexcept {
    if (!in_forked_child()) health_.leave();
  }

  [[nodiscard]] bool in_forked_child() const { return segment_.in_forked_child(); }
  void check_process() const {
    if (in_forked_child()) refuse_forked_child();
  }

 private:
  friend class Pending;

  Communicator(const os::Fd& file, const Membership& members);
  ~Communicator();

  /// An inner call would wait for the outer one, which cannot go on until the handler returns.
  void check_not_nested() const {
    if (sequencer_.running_here()) refuse_nested_wait();
  }
  [[noreturn]] void refuse_forked_child() const;
  [[noreturn]] void refuse_nested_wait() const;
  [[noreturn]] void fail_with_threads(Operation operation);
  void run_queued(Operation operation, os::FunctionRef<void()> job);
  void check(const Message& message) const;

  RankMap rank_map_;
  Segment segment_;
  Health health_;
  Channel channel_;
  std::unique_ptr<GroupLink> group_link_;
  std::unique_ptr<Collectives> collectives_;
  Mailbox mailbox_;
  std::atomic<bool> has_had_two_callers_{false};
  Sequencer sequencer_;
};

/// A call that runs in the background. Keeps its group alive.
class Pending {
 public:
  Pending(std::shared_ptr<Communicator> communicator, std::shared_ptr<Completion> completion)
      : communicator_(std::move(communicator)), completion_(std::move(completion)) {}
  Pending(std::shared_ptr<Communicator> communicator, const TransferPtr& transfer)
      : communicator_(std::move(communicator)), completion_(transfer), transfer_(transfer.get()) {}
  Pending(const Pending&) = delete;
  Pending& operator=(const Pending&) = delete;
  ~Pending() { give_up(); }

  /// If the call is running, leaves the group, so that the call ends and lets go of its arrays.
  void give_up() noexcept;

  /// Whether a thread of this process may still touch the call's arrays.
  [[nodiscard]] bool running() const noexcept {
    return !completion_->done() && !communicator_->in_forked_child();
  }

  [[nodiscard]] bool done() const;

  /// Of a call that is done.
  [[nodiscard]] bool failed() const { return completion_->failed(); }

  /// Waits for the call and throws its error.
  void wait() const;

  /// Returns whether it is done. A wait that ends by itself is never part of a deadlock.
  [[nodiscard]] bool wait_for(os::Seconds timeout) const;

  /// Whether wait() has given the outcome to somebody, or the call is another process's.
  [[nodiscard]] bool is_over_and_told() const {
    return was_told_.load(std::memory_order_relaxed) || communicator_->in_forked_child();
  }

  /// Where the sender of a receive will be, once that is done.
  [[nodiscard]] std::shared_ptr<int> sender() const { return {completion_, &completion_->source}; }

 private:
  std::shared_ptr<Communicator> communicator_;
  std::shared_ptr<Completion> completion_;
  Transfer* transfer_ = nullptr;  ///< The same, if it is a message.
  mutable std::atomic<bool> was_told_{false};
};

/// The way between the public handle and what is behind it.
struct GroupAccess {
  static Group wrap(std::shared_ptr<Communicator> communicator) {
    return Group(std::move(communicator));
  }
  static const std::shared_ptr<Communicator>& unwrap(const Group& group) {
    return group.communicator_;
  }
};

}  // namespace shoal::comm
