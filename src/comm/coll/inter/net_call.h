#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <optional>

#include "comm/net/group_link.h"
#include "comm/shm/channel.h"

namespace shoal::comm {

/// One algorithm's use of the network. All ranks make one, and end with finish().
///
/// The ranks of each node compare their calls, and then the leaders do, in ⌈log2 nodes⌉ rounds of
/// openings. Those take the same way whatever the call is, so that a mismatch cannot hang. A small
/// call's data travels in them: see doubling.h. Any other calls open(), and may then send, but must
/// not take before confirm().
class NetCall {
 public:
  /// The root, if there is one, is its node's sender. Elsewhere the leader is.
  NetCall(Channel& channel, const RankMap& rank_map, const GroupLink& group_link,
          std::optional<int> root = std::nullopt)
      : channel_(channel), rank_map_(rank_map), group_link_(group_link), root_(root) {}
  NetCall(const NetCall&) = delete;
  NetCall& operator=(const NetCall&) = delete;
  /// After a failure, makes sure that the network no longer reads the caller's arrays.
  ~NetCall();

  [[nodiscard]] Channel& channel() const { return channel_; }
  [[nodiscard]] const RankMap& rank_map() const { return rank_map_; }
  [[nodiscard]] const GroupLink& group_link() const { return group_link_; }

  [[nodiscard]] int sender_of(int node) const {
    return root_ && rank_map_.node_of(*root_) == node ? *root_ : rank_map_.leader_of(node);
  }
  [[nodiscard]] int local_sender() const {
    return rank_map_.local_rank_of(sender_of(rank_map_.node()));
  }
  [[nodiscard]] bool is_sender() const { return local_sender() == rank_map_.local_rank(); }

  void open();
  /// Returns once all ranks are known to make the same call.
  void confirm();

  // What those two are made of.

  /// For all ranks, right after their node's first exchange.
  void note_local_agreement();
  [[nodiscard]] Packet make_opening(std::size_t cargo_bytes) const;
  static View cargo_of(const Packet& opening);
  /// To the leader of the node that is `distance` further on.
  void announce(int distance, Packet opening);
  /// The reverse. This leader then knows that twice `distance` nodes agree.
  Packet hear(int distance);

  /// A packet that refers to `contents` if it can. They must then stay until their loan is settled.
  [[nodiscard]] Packet wrap(PacketKind kind, const View& contents) const;

  void send(int rank, Packet packet, bool is_one_way = false);
  Packet take(int rank, PacketKind kind) { return take(rank, kind, Wait::data); }

  /// For part `number` of a stream in which nothing else holds the sender back.
  void send_paced(int rank, Packet packet, std::size_t number, bool is_one_way);
  Packet take_paced(int rank, std::size_t number, std::size_t count);

  /// How many packets have been sent from where their payloads lie.
  [[nodiscard]] std::size_t loans() const { return settled_ + loans_.size(); }
  /// Returns once the network is done with the first `count` of those.
  void settle(std::size_t count);

  /// Returns once all that was sent will arrive, whatever this rank does next.
  void finish();

  /// A paced sender is at most this many parts ahead.
  static constexpr std::size_t window = 4;

 private:
  enum class Wait : std::uint8_t { first_opening, later_opening, data };

  struct Loan {
    int rank;
    std::shared_ptr<std::atomic<bool>> is_over;
  };

  Packet take(int rank, PacketKind kind, Wait wait);
  [[nodiscard]] Router& router() const { return *group_link_.address_map().router; }
  bool recall_loans();
  void ask_receiver() const;
  bool has_settled(std::size_t count);
  void wait_for_network(os::FunctionRef<bool()> is_done);

  Channel& channel_;
  const RankMap& rank_map_;
  const GroupLink& group_link_;
  std::optional<int> root_;
  Channel::Caller model_{};  ///< On the leader: it stands for all calls that have been compared.
  std::shared_ptr<void> ticket_ = std::make_shared<char>();
  std::list<Loan> loans_;
  std::size_t settled_ = 0;
  os::Checks checks_;
};

}  // namespace shoal::comm
