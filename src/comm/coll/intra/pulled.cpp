// A large all_gather among a few ranks. Each has the kernel copy the others' inputs straight into
// its output, so nothing is staged. No rank writes to another's memory. If one of them cannot, or
// has found staging to be faster, all stage.
#include <cstring>

#include "comm/coll/intra/algorithms.h"
#include "comm/coll/intra/movement.h"

namespace shoal::comm {
namespace {

// The note of the first exchange. Its first word is the key.
struct Offered {
  std::uint64_t agrees;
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

void all_gather_pulled(Channel& channel, const View& in, const View& out, const Blocks& blocks) {
  const auto all_say_yes = [&](os::FunctionRef<Offered()> answer) {
    const auto write = [&] {
      const Offered mine = answer();
      std::memcpy(channel.note(channel.local_rank()), &mine, sizeof(mine));
    };
    return channel.open({.has_key = true}, write) && channel.keys_agree() &&
           offered_by(channel, channel.local_rank()).agrees != 0;
  };
  const bool pulls = all_say_yes([&] {
    const bool agrees = channel.pull_choice().should_pull(out.bytes());
    return Offered{agrees && in.contiguous() && out.contiguous() ? 1U : 0U,
                   Location::of(in, nullptr).address};
  });
  if (channel.only_starts()) return;
  const auto start = os::Clock::now();
  if (pulls) {
    const bool has_all = pull_all(channel, in, out, blocks);
    channel.expect_peers_in_call();
    if (!all_say_yes([&] { return Offered{has_all ? 1U : 0U, 0}; })) channel.stop_pulling();
  }
  if (!pulls || channel.tuning().pull_from == never) {
    gather_staged(channel, in, out, blocks, std::nullopt);
  }
  channel.pull_choice().note(out.bytes(), pulls, os::Clock::now() - start);
}

}  // namespace shoal::comm
