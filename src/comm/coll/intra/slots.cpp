// For scatter and all_to_all, in which no byte has two readers: a window has a slot for each rank.
#include <algorithm>

#include "comm/coll/intra/algorithms.h"

namespace shoal::comm {
namespace {

struct Slots {
  Channel& channel;
  const View& in;
  const Blocks& in_blocks;
  const View& out;
  std::size_t slot;
  std::size_t reusing_rounds;  ///< Their number, if all ranks send.
  Crew crew{};

  // Fills `piece` of `out` with what `peer` has for this rank in `round`: from this rank's slot in
  // the peer's window, or straight from its own block of `in`.
  void take(int peer, std::size_t round, Range piece) {
    const int me = channel.local_rank();
    crew.share(piece, [&](Range part) {
      const std::size_t done = part.offset - piece.offset;
      if (peer == me) {
        out.deliver(part.offset, part.bytes, in, in_blocks[me].stretch(round, slot).offset + done);
        return;
      }
      std::byte* from = channel.pair_slot(peer, me, round, slot) + done;
      is_reused(round, reusing_rounds) ? out.deliver(part.offset, part.bytes, from)
                                       : out.take(part.offset, part.bytes, from);
    });
  }
};

}  // namespace

void stage_slots(const Channel& channel, Crew& crew, const View& in, const Blocks& blocks,
                 std::size_t round, std::size_t slot) {
  for (int peer = 0; peer < channel.local_size(); ++peer) {
    if (peer == channel.local_rank()) continue;
    const Range piece = blocks[peer].stretch(round, slot);
    std::byte* to = channel.pair_slot(channel.local_rank(), peer, round, slot);
    crew.share(piece, [&](Range part) {
      in.read(part.offset, part.bytes, to + (part.offset - piece.offset));
    });
  }
}

void scatter_in_slots(Channel& channel, const View& in, const View& out, const Blocks& blocks,
                      int root) {
  const std::size_t ranks = index(channel.local_size());
  const std::size_t total = blocks.largest() * ranks;
  const std::size_t slot = std::min(blocks.largest(), slice_for(channel, total));
  Slots slots{channel, in, blocks, out, slot, 0};
  exchange(
      channel, {.bytes = slot * ranks}, rounds_for(blocks.largest(), slot),
      [&](std::size_t round) {
        if (round == 1) slots.crew.hire(channel.tuning(), total);
        if (channel.local_rank() == root) stage_slots(channel, slots.crew, in, blocks, round, slot);
      },
      [&](std::size_t round) {
        slots.take(root, round, Range{0, out.bytes()}.stretch(round, slot));
      });
}

void exchange_in_slots(Channel& channel, const View& in, const Blocks& in_blocks, const View& out,
                       const Blocks& out_blocks, std::size_t largest) {
  const std::size_t ranks = index(channel.local_size());
  const std::size_t slot = std::min(largest, slice_for(channel, largest * ranks));
  Slots slots{channel, in, in_blocks, out, slot, rounds_for(largest, slot)};
  exchange(
      channel, {.bytes = slot * ranks}, rounds_for(largest, slot),
      [&](std::size_t round) {
        if (round == 1) slots.crew.hire(channel.tuning(), largest * ranks);
        stage_slots(channel, slots.crew, in, in_blocks, round, slot);
      },
      [&](std::size_t round) {
        for_each_rank(channel, [&](int peer) {
          slots.take(peer, round, out_blocks[peer].stretch(round, slot));
        });
        channel.swap_pair_slots(round, slot);
      });
}

}  // namespace shoal::comm
