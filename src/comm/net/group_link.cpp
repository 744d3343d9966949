#include "comm/net/group_link.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <numeric>

#include "os/text.h"

namespace shoal::comm {

AddressMap AddressMap::whole(std::shared_ptr<Router> router) {
  std::vector<int> addresses(router->labels().size());
  std::iota(addresses.begin(), addresses.end(), 0);
  return {std::move(router), std::move(addresses)};
}

AddressMap AddressMap::part(const std::vector<int>& ranks) const {
  AddressMap some{router, {}};
  for (const int rank : ranks) some.addresses.push_back(addresses[index(rank)]);
  return some;
}

std::vector<std::uint64_t> AddressMap::labels() const {
  std::vector<std::uint64_t> labels;
  for (const int address : addresses) labels.push_back(router->labels()[index(address)]);
  return labels;
}

std::uint64_t AddressMap::id_for(const std::string& key) const {
  return os::stable_hash(fmt::format("{}/{}", key, addresses));
}

GroupLink::GroupLink(AddressMap address_map, const std::string& key, GroupState& state,
                     os::Bell& bell)
    : address_map_(std::move(address_map)),
      bell_(bell),
      id_(router().open(address_map_.id_for(key), state, bell)) {}

void GroupLink::tell_leaders(const RankMap& rank_map, const Failure& failure) const {
  for (int node = 0; node < rank_map.node_count(); ++node) {
    if (node != rank_map.node()) router().tell(id_, address_of(rank_map.leader_of(node)), failure);
  }
}

Packet GroupLink::make(PacketKind kind, const View& contents) const {
  Packet packet = make(kind, contents.bytes());
  contents.read(0, contents.bytes(), payload_of(packet).data());
  return packet;
}

std::optional<Departure> GroupLink::departure(int rank) const {
  const auto how = router().departure(id_, address_of(rank));
  if (!how) return std::nullopt;
  return Departure{rank, false, fmt::format("rank {} (on another node) {}", rank, *how)};
}

}  // namespace shoal::comm
