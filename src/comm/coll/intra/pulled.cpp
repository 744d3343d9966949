// A large all_gather among a few ranks. Each has the kernel copy the others' inputs straight into
// its output, so nothing is staged. No rank writes to another's memory.
#include <cstring>

#include "comm/coll/intra/algorithms.h"
#include "comm/coll/intra/movement.h"

namespace shoal::comm {
namespace {

// The note of the first exchange. Its first word is the key.
struct Offered {
  std::uint64_t is_able;
  std::uint64_t address;
};

Offered offered_by(const Channel& channel, int peer) {
  Offered offered{};
  std::memcpy(&offered, channel.note(peer), sizeof(offered));
  return offered;
}

// Returns whether the kernel has allowed it.
bool pull_all(Channel& channel, const View& in, const View& out, const Blocks& blocks) {
  std::atomic<bool> has_all{true};
  Crew crew;
  crew.hire(channel.tuning(), out.bytes());
  for_each_rank(channel, [&](int peer) {
    const Range block = blocks[peer];
    const std::uint64_t address = offered_by(channel, peer).address;
    const auto pull = [&](Range part) {
      const std::size_t offset = block.offset + part.offset;
      if (peer == channel.local_rank()) return out.deliver(offset, part.bytes, in, part.offset);
      if (!channel.segment().read_from(peer, address + part.offset,
                                       {out.data() + offset, part.bytes})) {
        has_all.store(false, std::memory_order_relaxed);
      }
    };
    in_steps(channel, block.bytes, [&](Range step) { crew.share(step, pull); });
  });
  return has_all.load(std::memory_order_relaxed);
}

}  // namespace

bool all_gather_pulled(Channel& channel, const View& in, const View& out, const Blocks& blocks) {
  const auto all_say_yes = [&](Offered mine) {
    const auto write = [&] {
      std::memcpy(channel.note(channel.local_rank()), &mine, sizeof(mine));
    };
    return channel.open({.has_key = true}, write) && channel.keys_agree() && mine.is_able != 0;
  };
  const bool is_dense = in.contiguous() && out.contiguous();
  if (!all_say_yes({is_dense ? 1U : 0U, Location::of(in, nullptr).address})) {
    return channel.only_starts();
  }
  const bool has_all = pull_all(channel, in, out, blocks);
  channel.expect_peers_in_call();
  if (all_say_yes({has_all ? 1U : 0U, 0})) return true;
  channel.stop_reading_peers();
  return false;
}

}  // namespace shoal::comm
