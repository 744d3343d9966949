// Every node gathers its own ranks' inputs, and sends them to all others.
#include "comm/coll/inter/all_gather.h"

#include <vector>

#include "comm/coll/inter/doubling.h"
#include "comm/coll/inter/rounds.h"
#include "comm/coll/intra/movement.h"

namespace shoal::comm::inter {
namespace {

void all_gather_by_doubling(NetCall& net_call, const View& in, const View& out,
                            const Blocks& blocks) {
  const RankMap& rank_map = net_call.rank_map();
  const auto bytes_of_node = [&](int node) {
    std::size_t bytes = 0;
    for (const int rank : rank_map.ranks_on(node)) bytes += blocks[rank].bytes;
    return bytes;
  };
  const Doubling nodes(net_call, bytes_of_node, [&](const View& own) {
    std::vector<std::size_t> sizes;
    for (const int rank : rank_map.local_ranks()) sizes.push_back(blocks[rank].bytes);
    gather(net_call.channel(), in, own, Blocks(sizes, 1), 0);
  });
  for (int node = 0; net_call.is_sender() && node < rank_map.node_count(); ++node) {
    const std::byte* from = nodes.block_of(node).data();
    for (const int rank : rank_map.ranks_on(node)) {
      out.write(blocks[rank].offset, blocks[rank].bytes, from);
      from += blocks[rank].bytes;
    }
  }
  comm::broadcast(net_call.channel(), out, 0);
  net_call.finish();
}

}  // namespace

void all_gather(NetCall& net_call, const View& in, const View& out, const Blocks& blocks) {
  const RankMap& rank_map = net_call.rank_map();
  if (out.bytes() <= largest_cargo(net_call.channel())) {
    return all_gather_by_doubling(net_call, in, out, blocks);
  }
  const Parts parts(rank_map, blocks, net_call.channel().tuning().packet);
  Post post(net_call, PacketKind::part);
  const auto send_own = [&](std::size_t round) {
    if (!parts.travels(round, rank_map.node())) return;
    const std::vector<Range> ranges = parts.ranges(round, rank_map.node());
    std::vector<std::size_t> sizes;
    for (const Range range : ranges) sizes.push_back(range.bytes);
    const Blocks local_ranks(sizes, 1);
    const Range own = ranges[index(rank_map.local_rank())];
    const View mine = in.slice(own.offset - blocks[rank_map.rank()].offset, own.bytes);
    if (rank_map.local_size() == 1) return post.send_to_all(net_call.wrap(PacketKind::part, mine));
    const Packet packet = net_call.group_link().make(
        PacketKind::part, net_call.is_sender() ? local_ranks[rank_map.local_size() - 1].end() : 0);
    gather(net_call.channel(), mine, net_call.is_sender() ? payload_of(packet) : View(),
           local_ranks, net_call.local_sender());
    post.send_to_all(packet);
  };
  run_stages(net_call, parts.rounds(),
             {send_own, [&](std::size_t round) { collect(net_call, parts, round, out, post); }});
}

}  // namespace shoal::comm::inter
