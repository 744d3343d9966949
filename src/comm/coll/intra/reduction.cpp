#include "comm/coll/intra/reduction.h"

#include <algorithm>
#include <array>

#include "comm/coll/intra/algorithms.h"
#include "comm/coll/intra/choice.h"
#include "comm/coll/intra/movement.h"

namespace shoal::comm {
namespace {

// Apart, so that a rank without helpers does not pay for its stack frame.
[[gnu::noinline]] void fold_part(kernels::Reduce kernel, kernels::Sources sources,
                                 kernels::Targets targets, Range part) {
  std::array<const std::byte*, max_ranks> from;
  std::array<std::byte*, max_ranks> to;
  const auto moved = [&](auto* pointer) { return pointer + part.offset; };
  std::ranges::transform(sources, from.begin(), moved);
  std::ranges::transform(targets, to.begin(), moved);
  fold(kernel, std::span(from).first(sources.size()), std::span(to).first(targets.size()),
       part.bytes);
}

}  // namespace

void fold(Crew& crew, kernels::Reduce kernel, kernels::Sources sources, kernels::Targets targets,
          std::size_t bytes) {
  crew.share(Range{0, bytes}, [&](Range part) {
    part.offset == 0 ? fold(kernel, sources, targets, part.bytes)
                     : fold_part(kernel, sources, targets, part);
  });
}

void reduce(Channel& channel, const View& in, const View& out, Op op, std::optional<int> root) {
  const Reduction call{in, out, op, root};
  if (channel.local_size() == 1) {
    if (&in != &out) gather(channel, in, out, Blocks(in.bytes()), root);
    return;
  }
  switch (choose(channel, Operation::all_reduce, in.bytes())) {
    case Algorithm::whole:
      return reduce_whole(channel, call);
    case Algorithm::chain: {
      const Range wanted{0, call.is_wanted_by(channel.local_rank()) ? in.bytes() : 0};
      return reduce_in_chain(channel, in, op, {out, wanted, !root});
    }
    default:
      return reduce_sliced(channel, call);
  }
}

void reduce_scatter(Channel& channel, const View& in, const View& out, const Blocks& blocks,
                    Op op) {
  if (choose(channel, Operation::reduce_scatter, in.bytes()) == Algorithm::chain) {
    return reduce_in_chain(channel, in, op, {out, blocks[channel.local_rank()], false});
  }
  reduce_scattered(channel, in, out, blocks, op);
}

}  // namespace shoal::comm
