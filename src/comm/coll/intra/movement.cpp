#include "comm/coll/intra/movement.h"

#include <fmt/format.h>

#include <algorithm>

#include "comm/coll/intra/algorithms.h"
#include "comm/coll/intra/choice.h"

namespace shoal::comm {

void barrier(Channel& channel) {
  static_cast<void>(channel.open({.is_all = true}, [] {}));
}

void broadcast(Channel& channel, const View& data, int root) {
  if (channel.local_size() == 1) return;
  const bool is_whole_call =
      channel.operation() == Operation::broadcast && channel.health().rank_map().node_count() == 1;
  const Role role = is_whole_call ? Role::whole_call : Role::part;
  switch (choose(channel, Operation::broadcast, data.bytes(), role)) {
    case Algorithm::ahead:
      return broadcast_ahead(channel, data, root);
    case Algorithm::relayed:
      return broadcast_relayed(channel, data, root);
    default:
      return broadcast_staged(channel, data, root);
  }
}

void gather(Channel& channel, const View& in, const View& out, const Blocks& blocks,
            std::optional<int> root) {
  const Operation operation = root ? Operation::gather : Operation::all_gather;
  if (choose(channel, operation, blocks.largest()) == Algorithm::pulled) {
    return all_gather_pulled(channel, in, out, blocks);
  }
  gather_staged(channel, in, out, blocks, root);
}

void scatter(Channel& channel, const View& in, const View& out, const Blocks& blocks, int root) {
  scatter_in_slots(channel, in, out, blocks, root);
}

void all_to_all(Channel& channel, const View& in, const View& out) {
  const Blocks blocks(in.bytes() / index(channel.local_size()));
  exchange_in_slots(channel, in, blocks, out, blocks, blocks.largest());
}

void all_to_all(Channel& channel, const View& in, const View& out,
                std::span<const std::size_t> in_counts, std::span<const std::size_t> out_counts) {
  const Blocks in_blocks(in_counts, kernels::size_of(in.dtype()));
  const Blocks out_blocks(out_counts, kernels::size_of(in.dtype()));

  struct Announcement {
    std::size_t count;
    std::size_t largest_block;
  };
  std::vector<Announcement> sent;
  for (const std::size_t count : in_counts) sent.push_back({count, in_blocks.largest()});
  std::vector<Announcement> received(sent.size());
  all_to_all(channel, View::bytes_of(sent), View::bytes_of(received));

  // A rank that fails here never opens the next exchange, so the call completes nowhere.
  std::size_t largest = 0;
  for (int peer = 0; peer < channel.local_size(); ++peer) {
    const Announcement& from_peer = received[index(peer)];
    expect_count(channel, {peer, from_peer.count}, {channel.local_rank(), out_counts[index(peer)]},
                 in.dtype());
    largest = std::max(largest, from_peer.largest_block);
  }
  exchange_in_slots(channel, in, in_blocks, out, out_blocks, largest);
}

void expect_count(Channel& channel, Count sent, Count expected, DType dtype) {
  if (sent.elements == expected.elements) return;
  channel.fail(FailureKind::mismatch, sent.rank,
               fmt::format("rank {} sends {} to rank {}, which expects {}.", sent.rank,
                           describe_array(dtype, sent.elements), expected.rank,
                           describe_array(dtype, expected.elements)));
}

void in_steps(Channel& channel, std::size_t bytes, os::FunctionRef<void(Range)> work) {
  constexpr std::size_t step = std::size_t{4} * 1024 * 1024;
  os::Checks checks;
  for (std::size_t number = 0; number * step < bytes; ++number) {
    work(Range{0, bytes}.stretch(number, step));
    if (checks.due()) channel.check_peers();
  }
}

}  // namespace shoal::comm
