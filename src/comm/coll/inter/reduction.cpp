// Every node reduces its own ranks' elements of a part and sends them to the part's owner, which
// adds those up in node order. An all_reduce then sends the result to all nodes. Where a trip costs
// more than the bytes, every node gets all shares instead, and adds up everything.
#include "comm/coll/inter/reduction.h"

#include <vector>

#include "comm/coll/inter/doubling.h"
#include "comm/coll/inter/rounds.h"
#include "comm/coll/intra/movement.h"
#include "comm/coll/intra/reduction.h"
#include "kernels/partial.h"
#include "kernels/reduce.h"

namespace shoal::comm::inter {
namespace {

// The two halves of a reduction. Only the sender gets a node's share.
class Sums {
 public:
  Sums(Collectives& all, DType dtype, Op op)
      : channel_(all.channel()), partial_(dtype, op, index(all.size())) {}

  /// Sums of 16-bit floats travel widened.
  [[nodiscard]] std::size_t share_bytes(const View& part) const {
    return part.count() * kernels::size_of(partial_.dtype());
  }
  /// That leaves room for widening, and a part is still in the cache when it is added.
  [[nodiscard]] std::size_t largest_part() const { return channel_.tuning().packet / 2; }

  /// Over the ranks of this node.
  void within_node(const View& part, std::byte* share, int sender) {
    const bool is_sender = channel_.local_rank() == sender;
    if (partial_.widens() && !is_sender) share = room(wide_, share_bytes(part));
    const View total(share, part.count(), partial_.dtype());
    if (partial_.widens()) {
      part.read(0, part.bytes(), room(narrow_, part.bytes()));
      partial_.widen(share, narrow_.data(), part.count());
      comm::reduce(channel_, total, total, partial_.op(), sender);
    } else if (channel_.local_size() == 1) {
      part.read(0, part.bytes(), share);
    } else {
      comm::reduce(channel_, part, is_sender ? total : part, partial_.op(), sender);
    }
  }

  Packet within_node(const NetCall& net_call, const View& part) {
    if (channel_.local_size() == 1 && !partial_.widens()) {
      return net_call.wrap(PacketKind::part, part);
    }
    Packet packet;
    if (net_call.is_sender())
      packet = net_call.group_link().make(PacketKind::part, share_bytes(part));
    within_node(part, packet.data ? payload_of(packet).data() : nullptr, net_call.local_sender());
    return packet;
  }

  /// `result` is contiguous, and may be one of the shares.
  void over_nodes(kernels::Sources shares, const View& result) {
    std::byte* total = partial_.widens() ? room(wide_, share_bytes(result)) : result.data();
    kernels::reducer(partial_.dtype(), partial_.op())(shares, {&total, 1}, share_bytes(result));
    partial_.conclude(result.data(), total, result.count());
  }

  /// Over what each node has sent for a part like `like`. If it may, the result goes straight
  /// there.
  Packet over_nodes(const NetCall& net_call, Post& post, const View& like, bool may_write) {
    if (!net_call.is_sender()) return {};
    std::vector<Packet> packets;
    std::vector<const std::byte*> shares;
    for (int node = 0; node < net_call.rank_map().node_count(); ++node) {
      shares.push_back(packets.emplace_back(post.take(node)).payload().data());
    }
    Packet result = may_write && like.contiguous()
                        ? net_call.wrap(PacketKind::result, like)
                        : net_call.group_link().make(PacketKind::result, like.bytes());
    over_nodes(shares, payload_of(result, like.dtype()));
    return result;
  }

 private:
  static std::byte* room(std::vector<std::byte>& scratch, std::size_t bytes) {
    if (scratch.size() < bytes) scratch.resize(bytes);
    return scratch.data();
  }

  Channel& channel_;
  kernels::Partial partial_;
  std::vector<std::byte> narrow_;
  std::vector<std::byte> wide_;
};

// With doubling, a node sends a whole share for each other node. If parts have owners, it sends
// only a part, but in each of `trips`.
bool is_better_doubled(Collectives& all, std::size_t share, std::size_t trips) {
  const std::size_t nodes = index(all.rank_map().node_count());
  return share <= largest_cargo(all.channel()) / (nodes / 2) &&
         (nodes - 1) * (nodes - trips) * share <= nodes * worth_one_trip;
}

// Fills `out` with the bytes of the result from `offset` on.
void reduce_by_doubling(Collectives& all, const GroupLink& group_link, Sums& sums, const View& in,
                        const View& out, std::size_t offset) {
  NetCall net_call(all.channel(), all.rank_map(), group_link);
  const Doubling nodes(
      net_call, [&](int /*node*/) { return sums.share_bytes(in); },
      [&](const View& share) { sums.within_node(in, share.data(), 0); });
  const bool is_direct = out.contiguous() && out.bytes() == in.bytes();
  std::vector<std::byte> scratch(is_direct ? 0 : in.bytes());
  const View result(is_direct ? out.data() : scratch.data(), in.count(), in.dtype());
  if (net_call.is_sender()) {
    std::vector<const std::byte*> shares(index(all.rank_map().node_count()));
    for (int node = 0; const std::byte*& share : shares) share = nodes.block_of(node++).data();
    sums.over_nodes(shares, result);
  }
  comm::broadcast(all.channel(), result, 0);
  if (!is_direct) out.write(0, out.bytes(), scratch.data() + offset);
  net_call.finish();
}

// On two nodes this sends no more than the usual way, and saves a trip.
void all_reduce_in_pair(NetCall& net_call, Sums& sums, const View& in, const View& out) {
  const auto piece = [&](const View& data, std::size_t round) {
    const Range range = Range{0, data.bytes()}.stretch(round, sums.largest_part());
    return data.slice(range.offset, range.bytes);
  };
  Post post(net_call, PacketKind::part);
  run_stages(
      net_call, rounds_for(in.bytes(), sums.largest_part()),
      {[&](std::size_t round) { post.send_to_all(sums.within_node(net_call, piece(in, round))); },
       [&](std::size_t round) {
         const View part = piece(out, round);
         hand_round(net_call, sums.over_nodes(net_call, post, part, true), part);
       }});
}

void send_to_owners(NetCall& net_call, const Parts& parts, std::size_t round, const View& in,
                    Sums& sums, Post& post) {
  for_each_node(net_call.rank_map(), [&](int node) {
    if (!parts.travels(round, node)) return;
    post.send(node, sums.within_node(net_call, parts.of(in, round, node)));
  });
}

void reduce_at_owners(NetCall& net_call, Sums& sums, const View& in, const View& out,
                      std::optional<int> root) {
  const RankMap& rank_map = net_call.rank_map();
  const bool is_wanted = root.value_or(rank_map.rank()) == rank_map.rank();
  const Parts parts(rank_map, in.bytes(), sums.largest_part());
  Post shares(net_call, PacketKind::part);
  Post results(net_call, PacketKind::result);
  const auto add_up = [&](std::size_t round) {
    if (!parts.travels(round, rank_map.node())) return;
    const View part = parts.of(is_wanted ? out : in, round, rank_map.node());
    const Packet result = sums.over_nodes(net_call, shares, part, is_wanted);
    root ? results.send(rank_map.node_of(*root), result) : results.send_to_all(result);
  };
  const auto take_results = [&](std::size_t round) {
    if (!root) return collect(net_call, parts, round, out, results);
    for_each_node(rank_map, [&](int node) {
      if (!is_wanted || !parts.travels(round, node)) return;
      const View part = parts.of(out, round, node);
      part.deliver(0, part.bytes(), payload_of(results.take(node)), 0);
    });
  };
  run_stages(net_call, parts.rounds(),
             {[&](std::size_t round) { send_to_owners(net_call, parts, round, in, sums, shares); },
              add_up, take_results});
}

}  // namespace

void reduce(Collectives& all, const GroupLink& group_link, const View& in, const View& out, Op op,
            std::optional<int> root) {
  Sums sums(all, in.dtype(), op);
  if (is_better_doubled(all, sums.share_bytes(in), root ? 1 : 2)) {
    const bool is_wanted = root.value_or(all.rank()) == all.rank();
    return reduce_by_doubling(all, group_link, sums, in, is_wanted ? out : View(), 0);
  }
  NetCall net_call(all.channel(), all.rank_map(), group_link, root);
  if (!root && all.rank_map().node_count() == 2) return all_reduce_in_pair(net_call, sums, in, out);
  reduce_at_owners(net_call, sums, in, out, root);
}

void reduce_scatter(Collectives& all, const GroupLink& group_link, const View& in, const View& out,
                    const Blocks& blocks, Op op) {
  const RankMap& rank_map = all.rank_map();
  Sums sums(all, in.dtype(), op);
  if (is_better_doubled(all, sums.share_bytes(in), 1)) {
    return reduce_by_doubling(all, group_link, sums, in, out, blocks[all.rank()].offset);
  }
  NetCall net_call(all.channel(), rank_map, group_link);
  const Parts parts(rank_map, blocks, sums.largest_part());
  Post shares(net_call, PacketKind::part);
  std::vector<std::byte> result;
  const auto add_up = [&](std::size_t round) {
    if (!parts.travels(round, rank_map.node())) return;
    const View part = parts.of(in, round, rank_map.node());
    result.resize(part.bytes());
    const View whole(result.data(), part.count(), part.dtype());
    hand_round(net_call, sums.over_nodes(net_call, shares, whole, true), whole);
    const std::vector<Range> ranges = parts.ranges(round, rank_map.node());
    const std::byte* own = result.data();
    for (int local_rank = 0; local_rank < rank_map.local_rank(); ++local_rank)
      own += ranges[index(local_rank)].bytes;
    const Range range = ranges[index(rank_map.local_rank())];
    out.slice(range.offset - blocks[rank_map.rank()].offset, range.bytes)
        .write(0, range.bytes, own);
  };
  run_stages(net_call, parts.rounds(),
             {[&](std::size_t round) { send_to_owners(net_call, parts, round, in, sums, shares); },
              add_up});
}

}  // namespace shoal::comm::inter
