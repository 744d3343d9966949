#include "comm/net/group_link.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <numeric>

#include "os/text.h"

namespace shoal::comm {

Reach Reach::whole(std::shared_ptr<Fabric> fabric) {
  std::vector<int> addresses(fabric->labels().size());
  std::iota(addresses.begin(), addresses.end(), 0);
  return {std::move(fabric), std::move(addresses)};
}

Reach Reach::part(const std::vector<int>& ranks) const {
  Reach some{fabric, {}};
  for (const int rank : ranks) some.addresses.push_back(addresses[index(rank)]);
  return some;
}

std::vector<std::uint64_t> Reach::labels() const {
  std::vector<std::uint64_t> labels;
  for (const int address : addresses) labels.push_back(fabric->labels()[index(address)]);
  return labels;
}

std::uint64_t Reach::id_for(const std::string& key) const {
  return os::stable_hash(fmt::format("{}/{}", key, addresses));
}

Uplink::Uplink(Reach reach, const std::string& key, GroupState& state, os::Bell& bell)
    : reach_(std::move(reach)), bell_(bell), id_(fabric().open(reach_.id_for(key), state, bell)) {}

void Uplink::tell_leaders(const Roster& roster, const Failure& failure) const {
  for (int node = 0; node < roster.node_count(); ++node) {
    if (node != roster.node()) fabric().tell(id_, address_of(roster.leader_of(node)), failure);
  }
}

Packet Uplink::make(Lane lane, const View& contents) const {
  Packet packet = make(lane, contents.bytes());
  contents.read(0, contents.bytes(), payload_of(packet).data());
  return packet;
}

std::optional<Departure> Uplink::departure(int rank) const {
  const auto how = fabric().departure(id_, address_of(rank));
  if (!how) return std::nullopt;
  return Departure{rank, false, fmt::format("rank {} (on another node) {}", rank, *how)};
}

}  // namespace shoal::comm
