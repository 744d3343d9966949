// Every node reduces its own ranks' elements of a part and sends them to the part's owner, which
// adds those up in node order. An all_reduce then sends the result to all nodes.
#include "comm/coll/inter/reduction.h"

#include <vector>

#include "comm/coll/inter/rounds.h"
#include "comm/coll/intra/movement.h"
#include "comm/coll/intra/reduction.h"
#include "kernels/partial.h"
#include "kernels/reduce.h"

namespace shoal::comm::inter {
namespace {

// Sums of 16-bit floats travel widened.
static_assert(sizeof(Envelope) + (2 * Tuning{}.packet) <= largest_packet);

// A trip between two nodes takes about as long as sending this much more.
constexpr std::size_t worth_one_trip = std::size_t{32} * 1024;

// The two halves of a reduction. Only the sender gets packets.
class Sums {
 public:
  Sums(NetCall& net_call, DType dtype, Op op)
      : net_call_(net_call), partial_(dtype, op, index(net_call.rank_map().size())) {}

  /// Over the ranks of this node.
  Packet within_node(const View& part) {
    const std::size_t bytes = part.count() * kernels::size_of(partial_.dtype());
    Packet packet;
    View mine = part;
    if (net_call_.is_sender()) {
      packet = net_call_.group_link().make(PacketKind::part, bytes);
      mine = payload_of(packet, partial_.dtype());
    } else if (partial_.widens()) {
      mine = View(room(wide_, bytes), part.count(), partial_.dtype());
    }
    if (partial_.widens()) {
      part.read(0, part.bytes(), room(narrow_, part.bytes()));
      partial_.widen(mine.data(), narrow_.data(), part.count());
    } else if (net_call_.is_sender()) {
      part.read(0, bytes, mine.data());
    }
    comm::reduce(net_call_.channel(), mine, mine, partial_.op(), net_call_.local_sender());
    return packet;
  }

  /// Over what each node has sent for a part like `like`.
  Packet over_nodes(Post& post, const View& like) {
    if (!net_call_.is_sender()) return {};
    std::vector<Packet> packets;
    std::vector<const std::byte*> sources;
    for (int node = 0; node < net_call_.rank_map().node_count(); ++node) {
      sources.push_back(payload_of(packets.emplace_back(post.take(node))).data());
    }
    Packet result = net_call_.group_link().make(PacketKind::result, like.bytes());
    const std::size_t bytes = payload_of(packets.front()).bytes();
    std::byte* total = partial_.widens() ? room(wide_, bytes) : payload_of(result).data();
    kernels::reducer(partial_.dtype(), partial_.op())(sources, {&total, 1}, bytes);
    partial_.conclude(payload_of(result).data(), total, like.count());
    return result;
  }

 private:
  static std::byte* room(std::vector<std::byte>& scratch, std::size_t bytes) {
    if (scratch.size() < bytes) scratch.resize(bytes);
    return scratch.data();
  }

  NetCall& net_call_;
  kernels::Partial partial_;
  std::vector<std::byte> narrow_;
  std::vector<std::byte> wide_;
};

void send_to_owners(NetCall& net_call, const Parts& parts, std::size_t round, const View& in,
                    Sums& sums, Post& post) {
  for_each_node(net_call.rank_map(), [&](int node) {
    if (parts.travels(round, node)) post.send(node, sums.within_node(parts.of(in, round, node)));
  });
}

// Every node adds up everything. That saves a trip, and sends (nodes - 1)(nodes - 2) / nodes times
// the array more.
bool is_better_whole(std::size_t nodes, std::size_t bytes) {
  return nodes <= 8 && (nodes - 1) * (nodes - 2) * bytes <= nodes * worth_one_trip;
}

void all_reduce_whole(NetCall& net_call, const View& in, const View& out, Op op) {
  const std::size_t length = net_call.channel().tuning().packet;
  const auto piece = [&](const View& data, std::size_t round) {
    const Range range = Range{0, data.bytes()}.stretch(round, length);
    return data.slice(range.offset, range.bytes);
  };
  Sums sums(net_call, in.dtype(), op);
  Post post(net_call, PacketKind::part);
  run_stages(net_call, rounds_for(in.bytes(), length),
             {[&](std::size_t round) { post.send_to_all(sums.within_node(piece(in, round))); },
              [&](std::size_t round) {
                hand_round(net_call, sums.over_nodes(post, piece(in, round)), piece(out, round));
              }});
}

}  // namespace

void reduce(NetCall& net_call, const View& in, const View& out, Op op, std::optional<int> root) {
  const RankMap& rank_map = net_call.rank_map();
  if (!root && is_better_whole(index(rank_map.node_count()), in.bytes())) {
    return all_reduce_whole(net_call, in, out, op);
  }
  const Parts parts(rank_map, in.bytes(), net_call.channel().tuning().packet);
  Sums sums(net_call, in.dtype(), op);
  Post shares(net_call, PacketKind::part);
  Post results(net_call, PacketKind::result);
  const auto add_up = [&](std::size_t round) {
    if (!parts.travels(round, rank_map.node())) return;
    const Packet result = sums.over_nodes(shares, parts.of(in, round, rank_map.node()));
    root ? results.send(rank_map.node_of(*root), result) : results.send_to_all(result);
  };
  const auto take_results = [&](std::size_t round) {
    if (!root) return collect(net_call, parts, round, out, results);
    for_each_node(rank_map, [&](int node) {
      if (root != rank_map.rank() || !parts.travels(round, node)) return;
      const View part = parts.of(out, round, node);
      part.write(0, part.bytes(), payload_of(results.take(node)).data());
    });
  };
  run_stages(net_call, parts.rounds(),
             {[&](std::size_t round) { send_to_owners(net_call, parts, round, in, sums, shares); },
              add_up, take_results});
}

void reduce_scatter(NetCall& net_call, const View& in, const View& out, const Blocks& blocks,
                    Op op) {
  const RankMap& rank_map = net_call.rank_map();
  const Parts parts(rank_map, blocks, net_call.channel().tuning().packet);
  Sums sums(net_call, in.dtype(), op);
  Post shares(net_call, PacketKind::part);
  std::vector<std::byte> result;
  const auto add_up = [&](std::size_t round) {
    if (!parts.travels(round, rank_map.node())) return;
    const View part = parts.of(in, round, rank_map.node());
    result.resize(part.bytes());
    hand_round(net_call, sums.over_nodes(shares, part), View::bytes_of(result));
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
