// Broadcasts and gathers in rounds: a rank stages a piece, and its readers copy it from there.
#include <algorithm>

#include "comm/coll/intra/algorithms.h"

namespace shoal::comm {
namespace {

// Passes pieces through a whole window, in the way that suits the number of its readers.
class Stager {
 public:
  Stager(const Channel& channel, int readers) : channel_(channel), one_reader_(readers == 1) {}

  Crew& crew() { return crew_; }

  void put(const View& in, Range piece, std::size_t round) {
    std::byte* window = channel_.window(channel_.local_rank(), round);
    const bool is_cached = one_reader_ || !channel_.tuning().stage_uncached;
    crew_.share(piece, [&](Range part) {
      std::byte* to = window + (part.offset - piece.offset);
      is_cached ? in.read(part.offset, part.bytes, to)
                : in.read_uncached(part.offset, part.bytes, to);
    });
  }

  void get(const View& out, Range piece, int peer, std::size_t round) {
    std::byte* window = channel_.window(peer, round);
    crew_.share(piece, [&](Range part) {
      std::byte* from = window + (part.offset - piece.offset);
      one_reader_ ? out.take(part.offset, part.bytes, from)
                  : out.deliver(part.offset, part.bytes, from);
    });
  }

 private:
  const Channel& channel_;
  bool one_reader_;
  Crew crew_;
};

}  // namespace

void broadcast_staged(Channel& channel, const View& data, int root) {
  const bool is_root = channel.local_rank() == root;
  const Range all{0, data.bytes()};
  const std::size_t piece = std::min(all.bytes, piece_for(channel, all.bytes));
  Stager stager(channel, channel.local_size() - 1);
  exchange(
      channel, {.bytes = piece}, rounds_for(all.bytes, piece),
      [&](std::size_t round) {
        if (round == 1) stager.crew().hire(channel.tuning(), all.bytes);
        if (is_root) stager.put(data, all.stretch(round, piece), round);
      },
      [&](std::size_t round) {
        if (!is_root) stager.get(data, all.stretch(round, piece), root, round);
      });
}

void gather_staged(Channel& channel, const View& in, const View& out, const Blocks& blocks,
                   std::optional<int> root) {
  const int me = channel.local_rank();
  const bool receives = root.value_or(me) == me;
  const bool sends = root != me && channel.local_size() > 1;
  const Range all{0, in.bytes()};
  const std::size_t total = blocks[channel.local_size() - 1].end();
  const std::size_t piece = std::min(blocks.largest(), piece_for(channel, total));
  Stager stager(channel, root ? 1 : channel.local_size() - 1);
  // The own block is copied just ahead of its staging. One loop then both reads and writes memory,
  // and staging finds the piece in the cache.
  const auto copy_own = [&](std::size_t round) {
    const Range own = round == 0 ? all.stretch(0, 3 * piece) : all.stretch(round + 2, piece);
    stager.crew().share(own, [&](Range part) {
      out.deliver(blocks[me].offset + part.offset, part.bytes, in, part.offset);
    });
  };
  exchange(
      channel, {.bytes = piece, .is_gathered = true}, rounds_for(blocks.largest(), piece),
      [&](std::size_t round) {
        if (round == 1) stager.crew().hire(channel.tuning(), total);
        if (sends) stager.put(in, all.stretch(round, piece), round);
      },
      [&](std::size_t round) {
        if (!receives) return;
        for_each_rank(channel, [&](int peer) {
          peer == me ? copy_own(round)
                     : stager.get(out, blocks[peer].stretch(round, piece), peer, round);
        });
      });
}

}  // namespace shoal::comm
