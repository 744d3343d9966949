// Every node reduces its own ranks' elements of a part and sends them to the part's owner, which
// adds those up in node order. An all_reduce then sends the result to all nodes.
#include "comm/coll/inter/reduction.h"

#include <vector>

#include "comm/coll/inter/rounds.h"
#include "comm/coll/intra/movement.h"
#include "comm/coll/intra/reduction.h"
#include "kernels/partial.h"
#include "kernels/reduce.h"

namespace shoal::comm::across {
namespace {

// Sums of 16-bit floats travel widened.
static_assert(sizeof(Envelope) + (2 * Tuning{}.packet) <= largest_packet);

// A trip between two nodes takes about as long as sending this much more.
constexpr std::size_t worth_one_trip = std::size_t{32} * 1024;

// The two halves of a reduction. Only the agent gets packets.
class Sums {
 public:
  Sums(Crossing& crossing, DType dtype, Op op)
      : crossing_(crossing), partial_(dtype, op, index(crossing.roster().size())) {}

  /// Over the ranks of this node.
  Packet within_node(const View& part) {
    const std::size_t bytes = part.count() * kernels::size_of(partial_.dtype());
    Packet packet;
    View mine = part;
    if (crossing_.acts()) {
      packet = crossing_.uplink().make(Lane::part, bytes);
      mine = payload_of(packet, partial_.dtype());
    } else if (partial_.widens()) {
      mine = View(room(wide_, bytes), part.count(), partial_.dtype());
    }
    if (partial_.widens()) {
      part.read(0, part.bytes(), room(narrow_, part.bytes()));
      partial_.widen(mine.data(), narrow_.data(), part.count());
    } else if (crossing_.acts()) {
      part.read(0, bytes, mine.data());
    }
    comm::reduce(crossing_.channel(), mine, partial_.op(), crossing_.acting_seat());
    return packet;
  }

  /// Over what each node has sent for a part like `like`.
  Packet over_nodes(Post& post, const View& like) {
    if (!crossing_.acts()) return {};
    std::vector<Packet> packets;
    std::vector<const std::byte*> sources;
    for (int node = 0; node < crossing_.roster().node_count(); ++node) {
      sources.push_back(payload_of(packets.emplace_back(post.take(node))).data());
    }
    Packet result = crossing_.uplink().make(Lane::result, like.bytes());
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

  Crossing& crossing_;
  kernels::Partial partial_;
  std::vector<std::byte> narrow_;
  std::vector<std::byte> wide_;
};

void send_to_owners(Crossing& crossing, const Parts& parts, std::size_t round, const View& in,
                    Sums& sums, Post& post) {
  for_each_node(crossing.roster(), [&](int node) {
    if (parts.travels(round, node)) post.send(node, sums.within_node(parts.of(in, round, node)));
  });
}

// Every node adds up everything. That saves a trip, and sends (nodes - 1)(nodes - 2) / nodes times
// the array more.
bool is_better_whole(std::size_t nodes, std::size_t bytes) {
  return nodes <= 8 && (nodes - 1) * (nodes - 2) * bytes <= nodes * worth_one_trip;
}

void all_reduce_whole(Crossing& crossing, const View& data, Op op) {
  const std::size_t length = crossing.channel().tuning().packet;
  const auto piece = [&](std::size_t round) {
    const Range range = Range{0, data.bytes()}.stretch(round, length);
    return data.slice(range.offset, range.bytes);
  };
  Sums sums(crossing, data.dtype(), op);
  Post post(crossing, Lane::part);
  run_stages(crossing, rounds_for(data.bytes(), length),
             {[&](std::size_t round) { post.send_to_all(sums.within_node(piece(round))); },
              [&](std::size_t round) {
                hand_round(crossing, sums.over_nodes(post, piece(round)), piece(round));
              }});
}

}  // namespace

void reduce(Crossing& crossing, const View& data, Op op, std::optional<int> root) {
  const Roster& roster = crossing.roster();
  if (!root && is_better_whole(index(roster.node_count()), data.bytes())) {
    return all_reduce_whole(crossing, data, op);
  }
  const Parts parts(roster, data.bytes(), crossing.channel().tuning().packet);
  Sums sums(crossing, data.dtype(), op);
  Post shares(crossing, Lane::part);
  Post results(crossing, Lane::result);
  const auto add_up = [&](std::size_t round) {
    if (!parts.travels(round, roster.node())) return;
    const Packet result = sums.over_nodes(shares, parts.of(data, round, roster.node()));
    root ? results.send(roster.node_of(*root), result) : results.send_to_all(result);
  };
  const auto take_results = [&](std::size_t round) {
    if (!root) return collect(crossing, parts, round, data, results);
    for_each_node(roster, [&](int node) {
      if (root != roster.rank() || !parts.travels(round, node)) return;
      const View part = parts.of(data, round, node);
      part.write(0, part.bytes(), payload_of(results.take(node)).data());
    });
  };
  run_stages(
      crossing, parts.rounds(),
      {[&](std::size_t round) { send_to_owners(crossing, parts, round, data, sums, shares); },
       add_up, take_results});
}

void reduce_scatter(Crossing& crossing, const View& in, const View& out, const Blocks& blocks,
                    Op op) {
  const Roster& roster = crossing.roster();
  const Parts parts(roster, blocks, crossing.channel().tuning().packet);
  Sums sums(crossing, in.dtype(), op);
  Post shares(crossing, Lane::part);
  std::vector<std::byte> result;
  const auto add_up = [&](std::size_t round) {
    if (!parts.travels(round, roster.node())) return;
    const View part = parts.of(in, round, roster.node());
    result.resize(part.bytes());
    hand_round(crossing, sums.over_nodes(shares, part), View::bytes_of(result));
    const std::vector<Range> ranges = parts.ranges(round, roster.node());
    const std::byte* own = result.data();
    for (int seat = 0; seat < roster.seat(); ++seat) own += ranges[index(seat)].bytes;
    const Range range = ranges[index(roster.seat())];
    out.slice(range.offset - blocks[roster.rank()].offset, range.bytes).write(0, range.bytes, own);
  };
  run_stages(crossing, parts.rounds(),
             {[&](std::size_t round) { send_to_owners(crossing, parts, round, in, sums, shares); },
              add_up});
}

}  // namespace shoal::comm::across
