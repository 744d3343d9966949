// A broadcast flows in pieces down a chain or a tree of nodes. A small one travels in the openings.
#include "comm/coll/inter/broadcast.h"

#include <algorithm>
#include <bit>

#include "comm/coll/inter/doubling.h"
#include "comm/coll/intra/movement.h"

namespace shoal::comm::inter {
namespace {

// Each node that passes pieces on adds the time of one, and each piece has a cost of its own.
std::size_t relayed_piece(std::size_t bytes, int nodes, std::size_t packet, bool is_fresh) {
  const std::size_t pieces = (8 * index(nodes - 2)) + 1;
  // The page faults of the last piece have no transfer to hide behind.
  const std::size_t most = round_up(is_fresh ? packet / 4 : packet, 64);
  return std::clamp(round_up(bytes / pieces, 64), round_up(packet / 8, 64), most);
}

// All ranks call `use` for each piece. Only the senders get its bytes.
void relay(NetCall& net_call, const View& source, std::size_t bytes, int root,
           Collectives::Sink use) {
  const RankMap& rank_map = net_call.rank_map();
  const int nodes = rank_map.node_count();
  const bool is_fresh = net_call.channel().operation() == Operation::share;
  const std::size_t length =
      relayed_piece(bytes, nodes, net_call.channel().tuning().packet, is_fresh);
  const std::size_t pieces = rounds_for(bytes, length);
  // In a chain every link carries the bytes once. A tree has shorter ways, which a few pieces need.
  const int fan = pieces >= index(nodes) ? 1 : 2;
  const int place = (rank_map.node() + nodes - rank_map.node_of(root)) % nodes;
  const auto sender_at = [&](int at) {
    return net_call.sender_of((at + rank_map.node_of(root)) % nodes);
  };

  net_call.open();
  if (rank_map.rank() != root) net_call.confirm();
  for (std::size_t number = 0; number < pieces; ++number) {
    const Range range = Range{0, bytes}.stretch(number, length);
    if (!net_call.is_sender()) {
      use(range, {});
      continue;
    }
    const Packet packet =
        place == 0 ? net_call.wrap(PacketKind::part, source.slice(range.offset, range.bytes))
                   : net_call.take_paced(sender_at((place - 1) / fan), number, pieces);
    for (int next = (fan * place) + 1; next <= (fan * place) + fan && next < nodes; ++next) {
      net_call.send_paced(sender_at(next), packet, number, true);
    }
    if (place == 0 && number == 0) net_call.confirm();
    use(range, payload_of(packet));
  }
  net_call.finish();
}

void broadcast_by_doubling(NetCall& net_call, const View& data, int root) {
  const RankMap& rank_map = net_call.rank_map();
  Channel& channel = net_call.channel();
  const bool is_root = rank_map.rank() == root;
  const int home = rank_map.node_of(root);
  const auto fill = [&](const View& block) {
    if (rank_map.node() == home && root != rank_map.leader_of(home)) {
      std::vector<std::size_t> sizes(index(rank_map.local_size()));
      sizes[index(rank_map.local_rank_of(root))] = data.bytes();
      return gather(channel, is_root ? data : View(), block, Blocks(sizes, 1), 0);
    }
    if (is_root) data.read(0, data.bytes(), block.data());
    if (rank_map.local_size() > 1) barrier(channel);
  };
  const Doubling all(net_call, [&](int node) { return node == home ? data.bytes() : 0; }, fill);
  if (rank_map.local_rank() == 0) {
    comm::broadcast(channel, all.block_of(home), 0);
    if (!is_root) data.write(0, data.bytes(), all.block_of(home).data());
  } else {
    std::vector<std::byte> unused(is_root ? data.bytes() : 0);  // A root's array is only read.
    comm::broadcast(channel, is_root ? View::bytes_of(unused) : data, 0);
  }
  net_call.finish();
}

}  // namespace

void broadcast(Collectives& all, const GroupLink& group_link, const View& data, int root) {
  // In the openings, the root's node sends the array once in each round.
  const auto rounds =
      static_cast<std::size_t>(std::bit_width(index(all.rank_map().node_count() - 1)));
  if (data.bytes() <= largest_cargo(all.channel()) &&
      (rounds - 1) * data.bytes() <= rounds * worth_one_trip) {
    NetCall net_call(all.channel(), all.rank_map(), group_link);
    return broadcast_by_doubling(net_call, data, root);
  }
  NetCall net_call(all.channel(), all.rank_map(), group_link, root);
  relay(net_call, data, data.bytes(), root, [&](Range range, const View& arrived) {
    if (!net_call.is_sender()) {
      return comm::broadcast(all.channel(), data.slice(range.offset, range.bytes),
                             net_call.local_sender());
    }
    comm::broadcast(all.channel(), arrived, net_call.local_sender());
    if (all.rank() != root) data.deliver(range.offset, range.bytes, arrived.data());
  });
}

void spread(Collectives& all, const GroupLink& group_link, const View& source, std::size_t bytes,
            int root, Collectives::Sink sink) {
  NetCall net_call(all.channel(), all.rank_map(), group_link, root);
  relay(net_call, source, bytes, root, [&](Range range, const View& arrived) {
    if (net_call.is_sender()) sink(range, arrived);
  });
}

}  // namespace shoal::comm::inter
