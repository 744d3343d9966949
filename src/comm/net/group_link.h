#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "comm/core/rank_map.h"
#include "comm/net/router.h"

namespace shoal::comm {

/// Where a group's ranks are on a router.
struct AddressMap {
  std::shared_ptr<Router> router;
  std::vector<int> addresses;  ///< By rank.

  /// Every process of `router`, in its order.
  static AddressMap whole(std::shared_ptr<Router> router);
  /// These ranks of this one.
  [[nodiscard]] AddressMap part(const std::vector<int>& ranks) const;
  [[nodiscard]] std::vector<std::uint64_t> labels() const;
  /// The id that a group asks its router for. Ranks that disagree on the members never meet.
  [[nodiscard]] std::uint64_t id_for(const std::string& key) const;
};

/// A group's way to its ranks on other nodes. Thread-safe.
class GroupLink {
 public:
  GroupLink(AddressMap address_map, const std::string& key, GroupState& state, os::Bell& bell);
  GroupLink(const GroupLink&) = delete;
  GroupLink& operator=(const GroupLink&) = delete;
  ~GroupLink() { router().close(id_); }

  [[nodiscard]] const AddressMap& address_map() const { return address_map_; }
  /// The same on all members.
  [[nodiscard]] std::uint64_t id() const { return id_; }
  /// Rings for each packet, and when the group breaks.
  [[nodiscard]] os::Bell& bell() const { return bell_; }

  [[nodiscard]] Packet make(PacketKind kind, std::size_t bytes) const {
    return make_packet(id_, kind, bytes);
  }
  [[nodiscard]] Packet make(PacketKind kind, const View& contents) const;

  void send(int rank, Packet packet, std::shared_ptr<void> ticket = {},
            bool is_one_way = false) const {
    router().send({address_of(rank), std::move(packet), std::move(ticket), is_one_way});
  }
  [[nodiscard]] std::optional<Packet> try_take(int rank, PacketKind kind) const {
    return router().try_take(id_, address_of(rank), kind);
  }
  /// Passes a failure that was found here on to each other node.
  void tell_leaders(const RankMap& rank_map, const Failure& failure) const;
  /// See Router.
  [[nodiscard]] std::optional<Departure> departure(int rank) const;
  [[nodiscard]] os::Seconds poll() const { return router().poll(); }

 private:
  [[nodiscard]] Router& router() const { return *address_map_.router; }
  [[nodiscard]] int address_of(int rank) const { return address_map_.addresses[index(rank)]; }

  AddressMap address_map_;
  os::Bell& bell_;
  std::uint64_t id_;
};

}  // namespace shoal::comm
