#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "comm/core/rank_map.h"
#include "comm/net/router.h"

namespace shoal::comm {

/// Where a group's ranks are on a fabric.
struct Reach {
  std::shared_ptr<Fabric> fabric;
  std::vector<int> addresses;  ///< By rank.

  /// Every process of `fabric`, in its order.
  static Reach whole(std::shared_ptr<Fabric> fabric);
  /// These ranks of this one.
  [[nodiscard]] Reach part(const std::vector<int>& ranks) const;
  [[nodiscard]] std::vector<std::uint64_t> labels() const;
  /// The id that a group asks its fabric for. Ranks that disagree on the members never meet.
  [[nodiscard]] std::uint64_t id_for(const std::string& key) const;
};

/// A group's way to its ranks on other nodes. Thread-safe.
class Uplink {
 public:
  Uplink(Reach reach, const std::string& key, GroupState& state, os::Bell& bell);
  Uplink(const Uplink&) = delete;
  Uplink& operator=(const Uplink&) = delete;
  ~Uplink() { fabric().close(id_); }

  [[nodiscard]] const Reach& reach() const { return reach_; }
  /// The same on all members.
  [[nodiscard]] std::uint64_t id() const { return id_; }
  /// Rings for each packet, and when the group breaks.
  [[nodiscard]] os::Bell& bell() const { return bell_; }

  [[nodiscard]] Packet make(Lane lane, std::size_t bytes) const {
    return make_packet(id_, lane, bytes);
  }
  [[nodiscard]] Packet make(Lane lane, const View& contents) const;

  void send(int rank, Packet packet, std::shared_ptr<void> ticket = {}) const {
    fabric().send(address_of(rank), std::move(packet), std::move(ticket));
  }
  [[nodiscard]] std::optional<Packet> try_take(int rank, Lane lane) const {
    return fabric().try_take(id_, address_of(rank), lane);
  }
  /// Passes a failure that was found here on to each other node.
  void tell_leaders(const Roster& roster, const Failure& failure) const;
  /// See Fabric.
  [[nodiscard]] std::optional<Departure> departure(int rank) const;
  [[nodiscard]] os::Seconds poll() const { return fabric().poll(); }

 private:
  [[nodiscard]] Fabric& fabric() const { return *reach_.fabric; }
  [[nodiscard]] int address_of(int rank) const { return reach_.addresses[index(rank)]; }

  Reach reach_;
  os::Bell& bell_;
  std::uint64_t id_;
};

}  // namespace shoal::comm
