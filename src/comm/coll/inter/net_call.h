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
class Crossing {
 public:
  /// With a root, that acts for its node. Elsewhere the leader does.
  Crossing(Channel& channel, const Roster& roster, const Uplink& uplink, std::optional<int> root);

  [[nodiscard]] Channel& channel() const { return channel_; }
  [[nodiscard]] const Roster& roster() const { return roster_; }
  [[nodiscard]] const Uplink& uplink() const { return uplink_; }

  [[nodiscard]] int agent_of(int node) const {
    return root_ && roster_.node_of(*root_) == node ? *root_ : roster_.leader_of(node);
  }
  [[nodiscard]] int acting_seat() const { return roster_.seat_of(agent_of(roster_.node())); }
  [[nodiscard]] bool acts() const { return acting_seat() == roster_.seat(); }

  /// Returns once all ranks are known to make the same call.
  void confirm();

  void send(int rank, Packet packet) const { uplink_.send(rank, std::move(packet), ticket_); }
  Packet take(int rank, Lane lane) { return take(rank, lane, Wait::data); }

  /// For part `number` of a stream in which nothing else holds the sender back.
  void send_paced(int rank, Packet packet, std::size_t number);
  Packet take_paced(int rank, std::size_t number, std::size_t count);

  /// Returns once all that was sent will arrive, whatever this rank does next.
  void finish();

  /// A paced sender is at most this many parts ahead.
  static constexpr std::size_t window = 8;

 private:
  enum class Wait : std::uint8_t { first_opening, later_opening, data };

  Packet take(int rank, Lane lane, Wait kind);
  void announce(int distance) const;

  Channel& channel_;
  const Roster& roster_;
  const Uplink& uplink_;
  std::optional<int> root_;
  Channel::Caller model_{};  ///< On the leader: it stands for all calls that have been compared.
  std::shared_ptr<void> ticket_ = std::make_shared<char>();
  os::Checks checks_;
};

}  // namespace shoal::comm
