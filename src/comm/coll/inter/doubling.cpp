#include "comm/coll/inter/doubling.h"

#include <algorithm>

#include "comm/coll/intra/movement.h"

namespace shoal::comm::inter {

std::size_t largest_cargo(const Channel& channel) {
  return std::min(channel.tuning().packet, largest_payload / 4);
}

Doubling::Doubling(NetCall& net_call, BytesOf bytes_of_node,
                   os::FunctionRef<void(const View&)> fill) {
  const RankMap& rank_map = net_call.rank_map();
  const bool is_leader = rank_map.local_rank() == 0;
  const int nodes = rank_map.node_count();
  const auto behind = [&](int distance) { return (rank_map.node() + nodes - distance) % nodes; };
  if (is_leader) packets_.push_back(net_call.make_opening(bytes_of_node(rank_map.node())));
  const View own = is_leader ? NetCall::cargo_of(packets_.front()) : View();
  fill(own);
  if (rank_map.local_size() == 1) barrier(net_call.channel());
  net_call.note_local_agreement();
  if (!is_leader) return;

  blocks_.resize(index(nodes));
  blocks_[index(rank_map.node())] = own;
  const auto pack = [&](int count) {
    std::size_t bytes = 0;
    for (int each = 0; each < count; ++each) bytes += block_of(behind(each)).bytes();
    Packet opening = net_call.make_opening(bytes);
    std::byte* to = NetCall::cargo_of(opening).data();
    for (int each = 0; each < count; ++each) {
      const View& block = block_of(behind(each));
      block.read(0, block.bytes(), to);
      to += block.bytes();
    }
    return opening;
  };
  for (int distance = 1; distance < nodes; distance *= 2) {
    const int count = std::min(distance, nodes - distance);
    net_call.announce(distance, distance == 1 ? packets_.front() : pack(count));
    const std::byte* from =
        NetCall::cargo_of(packets_.emplace_back(net_call.hear(distance))).data();
    for (int each = 0; each < count; ++each) {
      const int node = behind(distance + each);
      blocks_[index(node)] = View(from, bytes_of_node(node), DType::uint8);
      from += block_of(node).bytes();
    }
  }
}

}  // namespace shoal::comm::inter
