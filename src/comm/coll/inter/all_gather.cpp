// Every node gathers its own ranks' inputs, and sends them to all others.
#include "comm/coll/inter/all_gather.h"

#include <vector>

#include "comm/coll/inter/rounds.h"
#include "comm/coll/intra/movement.h"

namespace shoal::comm::across {

void all_gather(Crossing& crossing, const View& in, const View& out, const Blocks& blocks) {
  const Roster& roster = crossing.roster();
  const Parts parts(roster, blocks, crossing.channel().tuning().packet);
  Post post(crossing, Lane::part);
  const auto send_own = [&](std::size_t round) {
    if (!parts.travels(round, roster.node())) return;
    const std::vector<Range> ranges = parts.ranges(round, roster.node());
    std::vector<std::size_t> sizes;
    for (const Range range : ranges) sizes.push_back(range.bytes);
    const Blocks seats(sizes, 1);
    const Range own = ranges[index(roster.seat())];
    const Packet packet = crossing.uplink().make(
        Lane::part, crossing.acts() ? seats[roster.near_count() - 1].end() : 0);
    gather(crossing.channel(), in.slice(own.offset - blocks[roster.rank()].offset, own.bytes),
           payload_of(packet), seats, crossing.acting_seat());
    post.send_to_all(packet);
  };
  run_stages(crossing, parts.rounds(),
             {send_own, [&](std::size_t round) { collect(crossing, parts, round, out, post); }});
}

}  // namespace shoal::comm::across
