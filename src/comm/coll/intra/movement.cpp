#include "comm/coll/intra/movement.h"

#include <fmt/format.h>

#include <algorithm>

namespace shoal::comm {
namespace {

// Passes pieces through a whole window, in the way that suits the number of its readers.
class Stager {
 public:
  Stager(const Channel& channel, int readers) : channel_(channel), one_reader_(readers == 1) {}

  void put(const View& in, Range part, std::size_t round) const {
    std::byte* window = channel_.window(channel_.local_rank(), round);
    if (one_reader_ || !channel_.tuning().stage_uncached) {
      in.read(part.offset, part.bytes, window);
    } else {
      in.read_uncached(part.offset, part.bytes, window);
    }
  }

  void get(const View& out, Range part, int peer, std::size_t round) const {
    std::byte* window = channel_.window(peer, round);
    if (one_reader_) {
      out.take(part.offset, part.bytes, window);
    } else {
      out.deliver(part.offset, part.bytes, window);
    }
  }

 private:
  const Channel& channel_;
  bool one_reader_;
};

// Fills `part` of `out` with what `peer` has for this rank in `round`: from this rank's slot in the
// peer's window, or straight from its own block of `in`.
void take_slot(const Channel& channel, int peer, std::size_t round, std::size_t slot,
               const View& in, const Blocks& in_blocks, const View& out, Range part) {
  const int me = channel.local_rank();
  if (peer == me) {
    out.deliver(part.offset, part.bytes, in, in_blocks[me].stretch(round, slot).offset);
  } else {
    out.take(part.offset, part.bytes, channel.window(peer, round) + (index(me) * slot));
  }
}

// `largest` is the largest block of any rank.
void exchange_blocks(Channel& channel, const View& in, const Blocks& in_blocks, const View& out,
                     const Blocks& out_blocks, std::size_t largest) {
  const std::size_t slot = std::min(largest, channel.tuning().slice);
  exchange(
      channel, rounds_for(largest, slot), slot * index(channel.local_size()),
      [&](std::size_t round) { stage_slots(channel, in, in_blocks, round, slot); },
      [&](std::size_t round) {
        for_each_rank(channel, [&](int peer) {
          take_slot(channel, peer, round, slot, in, in_blocks, out,
                    out_blocks[peer].stretch(round, slot));
        });
      });
}

}  // namespace

void stage_slots(const Channel& channel, const View& in, const Blocks& blocks, std::size_t round,
                 std::size_t slot) {
  std::byte* window = channel.window(channel.local_rank(), round);
  for (int peer = 0; peer < channel.local_size(); ++peer) {
    if (peer == channel.local_rank()) continue;
    const Range part = blocks[peer].stretch(round, slot);
    in.read(part.offset, part.bytes, window + (index(peer) * slot));
  }
}

void barrier(Channel& channel) {
  channel.prepare(0);
  channel.open();
}

void broadcast(Channel& channel, const View& data, int root) {
  if (channel.local_size() == 1) return;
  const bool is_root = channel.local_rank() == root;
  const Range all{0, data.bytes()};
  const std::size_t piece = std::min(all.bytes, channel.tuning().piece);
  const Stager stager(channel, channel.local_size() - 1);
  exchange(
      channel, rounds_for(all.bytes, piece), piece,
      [&](std::size_t round) {
        if (is_root) stager.put(data, all.stretch(round, piece), round);
      },
      [&](std::size_t round) {
        if (!is_root) stager.get(data, all.stretch(round, piece), root, round);
      });
}

void gather(Channel& channel, const View& in, const View& out, const Blocks& blocks,
            std::optional<int> root) {
  const int me = channel.local_rank();
  const bool receives = root.value_or(me) == me;
  const bool sends = root != me && channel.local_size() > 1;
  const Range all{0, in.bytes()};
  const std::size_t piece = std::min(blocks.largest(), channel.tuning().piece);
  const Stager stager(channel, root ? 1 : channel.local_size() - 1);
  exchange(
      channel, rounds_for(blocks.largest(), piece), piece,
      [&](std::size_t round) {
        if (sends) stager.put(in, all.stretch(round, piece), round);
      },
      [&](std::size_t round) {
        if (!receives) return;
        for_each_rank(channel, [&](int peer) {
          if (peer != me) return stager.get(out, blocks[peer].stretch(round, piece), peer, round);
          // The own block is copied just ahead of its staging. One loop then both reads and writes
          // memory, and staging finds the piece in the cache.
          const Range own = round == 0 ? all.stretch(0, 3 * piece) : all.stretch(round + 2, piece);
          out.deliver(blocks[me].offset + own.offset, own.bytes, in, own.offset);
        });
      });
}

void scatter(Channel& channel, const View& in, const View& out, int root) {
  const Range all{0, out.bytes()};
  const Blocks blocks(all.bytes);
  const std::size_t slot = std::min(all.bytes, channel.tuning().slice);
  exchange(
      channel, rounds_for(all.bytes, slot), slot * index(channel.local_size()),
      [&](std::size_t round) {
        if (channel.local_rank() == root) stage_slots(channel, in, blocks, round, slot);
      },
      [&](std::size_t round) {
        take_slot(channel, root, round, slot, in, blocks, out, all.stretch(round, slot));
      });
}

void all_to_all(Channel& channel, const View& in, const View& out) {
  const Blocks blocks(in.bytes() / index(channel.local_size()));
  exchange_blocks(channel, in, blocks, out, blocks, blocks.largest());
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
  exchange_blocks(channel, in, in_blocks, out, out_blocks, largest);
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
