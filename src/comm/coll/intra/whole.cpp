// A small reduction takes a single round. Each rank stages its input, and every rank that wants the
// result reduces all inputs. Under a tree, the last to arrive does that for all.
#include "comm/coll/intra/algorithms.h"

namespace shoal::comm {

void reduce_whole(Channel& channel, const Reduction& call) {
  const int me = channel.local_rank();
  const std::size_t bytes = call.in.bytes();
  const kernels::Reduce kernel = kernels::reducer(call.in.dtype(), call.op);
  const auto reduce_into = [&](std::byte* target) {
    const auto sources = locate_all(channel, 0, [&](int peer) {
      return peer == me && call.in.contiguous() ? call.in.data() : channel.window(peer, 0);
    });
    fold(kernel, sources, {&target, 1}, bytes);
  };
  const bool is_open = channel.open(
      {.bytes = bytes, .is_all = true, .is_gathered = true},
      [&] { call.in.read(0, bytes, channel.window(me, 0)); },
      [&] { reduce_into(channel.conclusion()); });
  if (!is_open || !call.is_wanted_by(me)) return;
  if (const std::byte* result = channel.conclusion()) return call.out.write(0, bytes, result);
  if (call.out.contiguous()) return reduce_into(call.out.data());
  // Peers are still reading the first window, so a strided result passes through the second.
  reduce_into(channel.window(me, 1));
  call.out.write(0, bytes, channel.window(me, 1));
}

}  // namespace shoal::comm
