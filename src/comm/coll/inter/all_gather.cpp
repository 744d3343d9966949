// Every node gathers its own ranks' inputs, and sends them to all others.
#include "comm/coll/inter/all_gather.h"

#include <vector>

#include "comm/coll/inter/rounds.h"
#include "comm/coll/intra/movement.h"

namespace shoal::comm::inter {

void all_gather(NetCall& net_call, const View& in, const View& out, const Blocks& blocks) {
  const RankMap& rank_map = net_call.rank_map();
  const Parts parts(rank_map, blocks, net_call.channel().tuning().packet);
  Post post(net_call, PacketKind::part);
  const auto send_own = [&](std::size_t round) {
    if (!parts.travels(round, rank_map.node())) return;
    const std::vector<Range> ranges = parts.ranges(round, rank_map.node());
    std::vector<std::size_t> sizes;
    for (const Range range : ranges) sizes.push_back(range.bytes);
    const Blocks local_ranks(sizes, 1);
    const Range own = ranges[index(rank_map.local_rank())];
    const Packet packet = net_call.group_link().make(
        PacketKind::part, net_call.is_sender() ? local_ranks[rank_map.local_size() - 1].end() : 0);
    gather(net_call.channel(), in.slice(own.offset - blocks[rank_map.rank()].offset, own.bytes),
           payload_of(packet), local_ranks, net_call.local_sender());
    post.send_to_all(packet);
  };
  run_stages(net_call, parts.rounds(),
             {send_own, [&](std::size_t round) { collect(net_call, parts, round, out, post); }});
}

}  // namespace shoal::comm::inter
