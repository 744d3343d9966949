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
#include "comm/core/sequencer.h"
#include "comm/messages/mailbox.h"
#include "comm/net/group_link.h"
#include "comm/pending.h"
#include "comm/shm/channel.h"
#include "comm/shm/health.h"
#include "comm/shm/segment.h"

namespace shoal::comm {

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
  /// Read it only between collectives.
  [[nodiscard]] const Channel& channel() const { return channel_; }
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

  /// Whether a call's body is fit for Channel::start(), if the group is on one node.
  enum class Start : std::uint8_t {
    with_run,
    early,
    early_and_may_go_on,  ///< Its first algorithm may be followed by others.
  };

  /// Runs `body` as the group's next collective call.
  void run(const Signature& signature, os::FunctionRef<void(Collectives&)> body,
           Start start = Start::with_run);
  std::unique_ptr<Pending> submit(Signature signature, std::function<void(Collectives&)> body,
                                  Start start = Start::with_run);

  /// Checks the arguments first.
  void run(const Call& call);
  std::unique_ptr<Pending> submit(Call call);

  /// Is done once the collectives that have been submitted so far are. It involves no other rank.
  std::unique_ptr<Pending> after_queued();

  /// Checks the arguments first. Returns the peer.
  int run(Message&& message);
  /// Null for a send that is done already.
  std::unique_ptr<Pending> submit(Message&& message);
  /// Both at once. Returns the sender.
  int run(Message&& send, Message&& receive);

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
  template <class Body>
  class BodyJob;
  template <class Work>
  class PendingJob;
  class PendingMessage;

  Communicator(const os::Fd& file, const Membership& members);
  ~Communicator();

  /// An inner call would wait for the outer one, which cannot go on until the handler returns.
  void check_not_nested() const {
    if (sequencer_.running_here()) refuse_nested_wait();
  }
  [[noreturn]] void refuse_forked_child() const;
  [[noreturn]] void refuse_nested_wait() const;
  [[noreturn]] void fail_with_threads(Operation operation);
  void run_queued(const Signature& signature, os::FunctionRef<void(Collectives&)> body,
                  Start start);
  template <class Body>
  std::unique_ptr<Pending> submit_body(Signature signature, Body body, Start start);
  void check(const Message& message, std::string_view called) const;
  int run(std::span<Transfer> transfers);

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
