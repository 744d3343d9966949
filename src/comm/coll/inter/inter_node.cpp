// In gather, scatter and all_to_all no byte has two readers, so ranks send straight to each other.
// The other collectives have files of their own.
#include "comm/coll/inter/inter_node.h"

#include <algorithm>
#include <array>

#include "comm/coll/inter/all_gather.h"
#include "comm/coll/inter/broadcast.h"
#include "comm/coll/inter/parts.h"
#include "comm/coll/inter/reduction.h"
#include "comm/coll/intra/movement.h"

namespace shoal::comm {
namespace {

using ForRank = os::FunctionRef<View(int)>;

View block_of(const View& array, const Blocks& blocks, int rank) {
  return array.slice(blocks[rank].offset, blocks[rank].bytes);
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
  std::array<std::size_t, lag + 1> loans{};
  drop_finished(incoming, 0);
  for (std::size_t step = 0; !outgoing.empty() || !incoming.empty(); ++step) {
    drop_finished(outgoing, step);
    for (const Stream& stream : outgoing) {
      net_call.send_paced(stream.rank, net_call.wrap(PacketKind::part, piece_of(stream, step)),
                          step, incoming.empty());
    }
    loans[step % loans.size()] = net_call.loans();
    if (step < lag) continue;
    net_call.settle(loans[(step - lag) % loans.size()]);  // The call may be in place.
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
    net_call.open();
    net_call.confirm();
    net_call.finish();
  }

  void broadcast(const View& data, int root) override {
    inter::broadcast(*this, group_link_, data, root);
  }

  void spread(const View& source, std::size_t bytes, int root, Sink sink) override {
    inter::spread(*this, group_link_, source, bytes, root, sink);
  }

  void reduce(const View& in, const View& out, Op op, std::optional<int> root) override {
    inter::reduce(*this, group_link_, in, out, op, root);
  }

  void reduce_scatter(const View& in, const View& out, const Blocks& blocks, Op op) override {
    inter::reduce_scatter(*this, group_link_, in, out, blocks, op);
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
  NetCall begin_call() { return {channel(), rank_map(), group_link_}; }

  void exchange(ForRank to_send, ForRank to_fill) {
    NetCall net_call = begin_call();
    net_call.open();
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
