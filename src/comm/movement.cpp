#include "comm/movement.h"

#include <fmt/format.h>

#include <algorithm>

namespace shoal::comm {
namespace {

// Writes pieces of windows into an output.
class Sink {
 public:
  Sink(const Channel& channel, const View& out)
      : out_(out), uncached_(out.contiguous() && out.bytes() >= channel.tuning().uncached_from) {}

  void write(Range range, const std::byte* from) const {
    if (uncached_) {
      kernels::copy_uncached(out_.data() + range.offset, from, range.bytes);
    } else {
      out_.write(range.offset, range.bytes, from);
    }
  }

 private:
  const View& out_;
  bool uncached_;
};

// Each rank's window has one slot per receiver. `largest` is the largest block of any rank.
void exchange_blocks(Channel& channel, const View& in, const Blocks& in_blocks, const View& out,
                     const Blocks& out_blocks, std::size_t largest) {
  const int me = channel.rank();
  const std::size_t slot = std::min(largest, channel.tuning().slice);
  const Sink sink(channel, out);
  exchange(
      channel, rounds_for(largest, slot), slot * index(channel.size()),
      [&](std::size_t round) { stage_slots(channel, in, in_blocks, round, slot, std::nullopt); },
      [&](std::size_t round) {
        for_each_rank(channel, [&](int peer) {
          sink.write(out_blocks[peer].stretch(round, slot),
                     channel.window(peer, round) + (index(me) * slot));
        });
      });
}

}  // namespace

void stage_slots(const Channel& channel, const View& in, const Blocks& blocks, std::size_t round,
                 std::size_t slot, std::optional<int> skipped) {
  std::byte* window = channel.window(channel.rank(), round);
  for (int peer = 0; peer < channel.size(); ++peer) {
    if (peer == skipped) continue;
    const Range part = blocks[peer].stretch(round, slot);
    in.read(part.offset, part.bytes, window + (index(peer) * slot));
  }
}

void barrier(Channel& channel) {
  channel.prepare(0);
  channel.open();
}

void broadcast(Channel& channel, const View& data, int root) {
  if (channel.size() == 1) return;
  const bool is_root = channel.rank() == root;
  const Range all{0, data.bytes()};
  const std::size_t piece = std::min(all.bytes, channel.tuning().piece);
  const Sink sink(channel, data);
  exchange(
      channel, rounds_for(all.bytes, piece), piece,
      [&](std::size_t round) {
        const Range part = all.stretch(round, piece);
        if (is_root) data.read(part.offset, part.bytes, channel.window(root, round));
      },
      [&](std::size_t round) {
        if (!is_root) sink.write(all.stretch(round, piece), channel.window(root, round));
      });
}

void gather(Channel& channel, const View& in, const View& out, const Blocks& blocks,
            std::optional<int> root) {
  const int me = channel.rank();
  const std::size_t piece = std::min(blocks.largest(), channel.tuning().piece);
  const bool in_place = out.contiguous() && in.contiguous() && root.value_or(me) == me &&
                        in.data() == out.data() + blocks[me].offset;
  const Sink sink(channel, out);
  exchange(
      channel, rounds_for(blocks.largest(), piece), piece,
      [&](std::size_t round) {
        const Range part = Range{0, in.bytes()}.stretch(round, piece);
        in.read(part.offset, part.bytes, channel.window(me, round));
      },
      [&](std::size_t round) {
        if (root.value_or(me) != me) return;
        for_each_rank(channel, [&](int peer) {
          if (peer == me && in_place) return;
          sink.write(blocks[peer].stretch(round, piece), channel.window(peer, round));
        });
      });
}

void scatter(Channel& channel, const View& in, const View& out, int root) {
  const int me = channel.rank();
  const Range all{0, out.bytes()};
  const Blocks blocks(all.bytes);
  const std::size_t slot = std::min(all.bytes, channel.tuning().slice);
  const Sink sink(channel, out);
  exchange(
      channel, rounds_for(all.bytes, slot), slot * index(channel.size()),
      [&](std::size_t round) {
        if (me == root) stage_slots(channel, in, blocks, round, slot, std::nullopt);
      },
      [&](std::size_t round) {
        sink.write(all.stretch(round, slot), channel.window(root, round) + (index(me) * slot));
      });
}

void all_to_all(Channel& channel, const View& in, const View& out) {
  const Blocks blocks(in.bytes() / index(channel.size()));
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
  for (int peer = 0; peer < channel.size(); ++peer) {
    const Announcement& from_peer = received[index(peer)];
    if (from_peer.count != out_counts[index(peer)]) {
      channel.fail(FailureKind::mismatch, peer,
                   fmt::format("rank {} sends {} to rank {}, which expects {}.", peer,
                               describe_array(in.dtype(), from_peer.count), channel.rank(),
                               describe_array(in.dtype(), out_counts[index(peer)])));
    }
    largest = std::max(largest, from_peer.largest_block);
  }
  exchange_blocks(channel, in, in_blocks, out, out_blocks, largest);
}

}  // namespace shoal::comm
