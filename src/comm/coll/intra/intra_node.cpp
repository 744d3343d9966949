#include "comm/coll/intra/intra_node.h"

#include "comm/coll/intra/movement.h"
#include "comm/coll/intra/reduction.h"

namespace shoal::comm {
namespace {

class IntraNode final : public Collectives {
 public:
  using Collectives::Collectives;

  void barrier() override { comm::barrier(channel()); }
  void broadcast(const View& data, int root) override { comm::broadcast(channel(), data, root); }
  void reduce(const View& in, const View& out, Op op, std::optional<int> root) override {
    comm::reduce(channel(), in, out, op, root);
  }
  void reduce_scatter(const View& in, const View& out, const Blocks& blocks, Op op) override {
    comm::reduce_scatter(channel(), in, out, blocks, op);
  }
  void gather(const View& in, const View& out, const Blocks& blocks,
              std::optional<int> root) override {
    comm::gather(channel(), in, out, blocks, root);
  }
  void scatter(const View& in, const View& out, const Blocks& blocks, int root) override {
    comm::scatter(channel(), in, out, blocks, root);
  }
  void all_to_all(const View& in, const View& out) override {
    comm::all_to_all(channel(), in, out);
  }
  void all_to_all(const View& in, const View& out, Sizes in_counts, Sizes out_counts) override {
    comm::all_to_all(channel(), in, out, in_counts, out_counts);
  }
  void spread(const View& source, std::size_t bytes, int root, Sink sink) override {
    barrier();
    if (rank() != root) return;
    in_steps(channel(), bytes,
             [&](Range part) { sink(part, source.slice(part.offset, part.bytes)); });
  }
};

}  // namespace

std::unique_ptr<Collectives> on_one_node(const RankMap& rank_map, Channel& channel) {
  return std::make_unique<IntraNode>(rank_map, channel);
}

}  // namespace shoal::comm
