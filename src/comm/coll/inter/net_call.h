#pragma once

#include <memory>
#include <optional>

#include "comm/net/group_link.h"
#include "comm/shm/channel.h"

namespace shoal::comm {

/// One algorithm's use of the network. All ranks make one, and then call confirm() and finish().
///
/// The ranks of each node compare their calls, and then the leaders do, in ⌈log2 nodes⌉ rounds.
/// Before confirm() a rank may send, but must not take.
class NetCall {
 public:
  /// The root, if there is one, is its node's sender. Elsewhere the leader is.
  NetCall(Channel& channel, const RankMap& rank_map, const GroupLink& group_link,
          std::optional<int> root);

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

  /// Returns once all ranks are known to make the same call.
  void confirm();

  void send(int rank, Packet packet) const { group_link_.send(rank, std::move(packet), ticket_); }
  Packet take(int rank, PacketKind kind) { return take(rank, kind, Wait::data); }

  /// For part `number` of a stream in which nothing else holds the sender back.
  void send_paced(int rank, Packet packet, std::size_t number);
  Packet take_paced(int rank, std::size_t number, std::size_t count);

  /// Returns once all that was sent will arrive, whatever this rank does next.
  void finish();

  /// A paced sender is at most this many parts ahead.
  static constexpr std::size_t window = 8;

 private:
  enum class Wait : std::uint8_t { first_opening, later_opening, data };

  Packet take(int rank, PacketKind kind, Wait wait);
  void announce(int distance) const;

  Channel& channel_;
  const RankMap& rank_map_;
  const GroupLink& group_link_;
  std::optional<int> root_;
  Channel::Caller model_{};  ///< On the leader: it stands for all calls that have been compared.
  std::shared_ptr<void> ticket_ = std::make_shared<char>();
  os::Checks checks_;
};

}  // namespace shoal::comm
