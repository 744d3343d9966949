// A broadcast flows in pieces down a chain or a tree of nodes. In gather, scatter and all_to_all no
// byte has two readers, so ranks send straight to each other. The rest have files of their own.
#include "comm/coll/inter/inter_node.h"

#include <algorithm>
#include <array>

#include "comm/coll/inter/all_gather.h"
#include "comm/coll/inter/parts.h"
#include "comm/coll/inter/reduction.h"
#include "comm/coll/intra/movement.h"

namespace shoal::comm {
namespace {

using ForRank = os::FunctionRef<View(int)>;

View block_of(const View& array, const Blocks& blocks, int rank) {
  return array.slice(blocks[rank].offset, blocks[rank].bytes);
}

// All ranks call `use` for each piece. Only the senders get its bytes.
void relay(NetCall& net_call, const View& source, std::size_t bytes, int root,
           Collectives::Sink use) {
  const RankMap& rank_map = net_call.rank_map();
  const std::size_t length = net_call.channel().tuning().packet;
  const std::size_t pieces = rounds_for(bytes, length);
  // In a chain every link carries the bytes once. A tree has shorter ways, which a few pieces need.
  const int nodes = rank_map.node_count();
  const int fan = pieces >= index(nodes) ? 1 : 2;
  const int place = (rank_map.node() + nodes - rank_map.node_of(root)) % nodes;
  const auto sender_at = [&](int at) {
    return net_call.sender_of((at + rank_map.node_of(root)) % nodes);
  };

  if (rank_map.rank() != root) net_call.confirm();
  for (std::size_t number = 0; number < pieces; ++number) {
    const Range range = Range{0, bytes}.stretch(number, length);
    if (!net_call.is_sender()) {
      use(range, {});
      continue;
    }
    const Packet packet =
        place == 0
            ? net_call.group_link().make(PacketKind::part, source.slice(range.offset, range.bytes))
            : net_call.take_paced(sender_at((place - 1) / fan), number, pieces);
    for (int next = (fan * place) + 1; next <= (fan * place) + fan && next < nodes; ++next) {
      net_call.send_paced(sender_at(next), packet, number);
    }
    if (place == 0 && number == 0) net_call.confirm();
    use(range, payload_of(packet));
  }
  net_call.finish();
}

void exchange_remote(NetCall& net_call, ForRank to_send, ForRank to_fill) {
  struct Stream {
    int rank;
    View data;
  };
  const RankMap& rank_map = net_call.rank_map();
  std::vector<Stream> outgoing;
  std::vector<Stream> incoming;
  for (int turn = 1; turn < rank_map.size(); ++turn) {
    const int rank = (rank_map.rank() + turn) % rank_map.size();
    if (rank_map.is_local(rank)) continue;
    outgoing.push_back({rank, to_send(rank)});
    incoming.push_back({rank, to_fill(rank)});
  }
  const std::size_t length =
      share_of_round(index(rank_map.size()), net_call.channel().tuning().packet);
  const auto piece_of = [&](const Stream& stream, std::size_t number) {
    const Range range = Range{0, stream.data.bytes()}.stretch(number, length);
    return stream.data.slice(range.offset, range.bytes);
  };
  const auto drop_finished = [&](std::vector<Stream>& streams, std::size_t number) {
    std::erase_if(streams,
                  [&](const Stream& each) { return number * length >= each.data.bytes(); });
  };
  constexpr std::size_t lag = NetCall::window / 2;
  for (std::size_t step = 0; !outgoing.empty() || !incoming.empty(); ++step) {
    drop_finished(outgoing, step);
    for (const Stream& stream : outgoing) {
      net_call.send_paced(
          stream.rank, net_call.group_link().make(PacketKind::part, piece_of(stream, step)), step);
    }
    if (step < lag) continue;
    drop_finished(incoming, step - lag);
    for (const Stream& stream : incoming) {
      const Packet packet =
          net_call.take_paced(stream.rank, step - lag, divide_up(stream.data.bytes(), length));
      piece_of(stream, step - lag).write(0, payload_of(packet).bytes(), payload_of(packet).data());
    }
  }
}

void exchange_local(const NetCall& net_call, ForRank to_send, ForRank to_fill) {
  std::array<std::vector<View>, 2> views;
  std::array<std::vector<std::size_t>, 2> sizes;
  for (const int rank : net_call.rank_map().local_ranks()) {
    sizes[0].push_back(views[0].emplace_back(to_send(rank)).bytes());
    sizes[1].push_back(views[1].emplace_back(to_fill(rank)).bytes());
  }
  all_to_all(net_call.channel(), View::joined(views[0]), View::joined(views[1]), sizes[0],
             sizes[1]);
}

class InterNode final : public Collectives {
 public:
  InterNode(const RankMap& rank_map, Channel& channel, const GroupLink& group_link)
      : Collectives(rank_map, channel), group_link_(group_link) {}

  void barrier() override {
    NetCall net_call = begin_call();
    net_call.confirm();
    net_call.finish();
  }

  void broadcast(const View& data, int root) override {
    NetCall net_call = begin_call(root);
    relay(net_call, data, data.bytes(), root, [&](Range range, const View& arrived) {
      const View own = data.slice(range.offset, range.bytes);
      comm::broadcast(channel(), net_call.is_sender() ? arrived : own, net_call.local_sender());
      if (net_call.is_sender() && rank() != root) own.write(0, range.bytes, arrived.data());
    });
  }

  void spread(const View& source, std::size_t bytes, int root, Sink sink) override {
    NetCall net_call = begin_call(root);
    relay(net_call, source, bytes, root, [&](Range range, const View& arrived) {
      if (net_call.is_sender()) sink(range, arrived);
    });
  }

  void reduce(const View& in, const View& out, Op op, std::optional<int> root) override {
    NetCall net_call = begin_call(root);
    inter::reduce(net_call, in, out, op, root);
  }

  void reduce_scatter(const View& in, const View& out, const Blocks& blocks, Op op) override {
    NetCall net_call = begin_call();
    inter::reduce_scatter(net_call, in, out, blocks, op);
  }

  void gather(const View& in, const View& out, const Blocks& blocks,
              std::optional<int> root) override {
    if (!root) {
      NetCall net_call = begin_call();
      return inter::all_gather(net_call, in, out, blocks);
    }
    exchange([&](int to) { return to == root ? in : View(); },
             [&](int from) { return rank() == root ? block_of(out, blocks, from) : View(); });
  }

  void scatter(const View& in, const View& out, const Blocks& blocks, int root) override {
    exchange([&](int to) { return rank() == root ? block_of(in, blocks, to) : View(); },
             [&](int from) { return from == root ? out : View(); });
  }

  void all_to_all(const View& in, const View& out) override {
    const Blocks blocks(in.bytes() / index(size()));
    exchange_blocks(in, blocks, out, blocks);
  }

  void all_to_all(const View& in, const View& out, Sizes in_counts, Sizes out_counts) override {
    std::vector<std::size_t> coming(index(size()));
    all_to_all(View::bytes_of(in_counts), View::bytes_of(coming));
    for (int peer = 0; peer < size(); ++peer) {
      expect_count(channel(), {peer, coming[index(peer)]}, {rank(), out_counts[index(peer)]},
                   in.dtype());
    }
    const std::size_t element = kernels::size_of(in.dtype());
    exchange_blocks(in, Blocks(in_counts, element), out, Blocks(out_counts, element));
  }

 private:
  NetCall begin_call(std::optional<int> root = std::nullopt) {
    return {channel(), rank_map(), group_link_, root};
  }

  void exchange(ForRank to_send, ForRank to_fill) {
    NetCall net_call = begin_call();
    net_call.confirm();
    exchange_remote(net_call, to_send, to_fill);
    net_call.finish();
    exchange_local(net_call, to_send, to_fill);
  }

  void exchange_blocks(const View& in, const Blocks& in_blocks, const View& out,
                       const Blocks& out_blocks) {
    exchange([&](int to) { return block_of(in, in_blocks, to); },
             [&](int from) { return block_of(out, out_blocks, from); });
  }

  const GroupLink& group_link_;
};

}  // namespace

std::unique_ptr<Collectives> on_many_nodes(const RankMap& rank_map, Channel& channel,
                                           const GroupLink& group_link) {
  return std::make_unique<InterNode>(rank_map, channel, group_link);
}

}  // namespace shoal::comm
