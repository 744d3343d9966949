// Broadcasts and gathers in rounds: a rank stages a piece, and its readers copy it from there.
#include <algorithm>

#include "comm/coll/intra/algorithms.h"

namespace shoal::comm {
namespace {

// Passes pieces through a window, in the way that suits the number of its readers.
class Stager {
 public:
  Stager(const Channel& channel, int readers)
      : one_reader_(readers == 1), is_cached_(one_reader_ || !channel.tuning().stage_uncached) {}

  Crew& crew() { return crew_; }

  void put(const View& in, Range piece, std::byte* window) {
    crew_.share(piece, [&](Range part) {
      std::byte* to = window + (part.offset - piece.offset);
      is_cached_ ? in.read(part.offset, part.bytes, to)
                 : in.read_uncached(part.offset, part.bytes, to);
    });
  }

  void get(const View& out, Range piece, std::byte* window, bool will_write_it = false) {
    crew_.share(piece, [&](Range part) {
      std::byte* from = window + (part.offset - piece.offset);
      one_reader_ && !will_write_it ? out.take(part.offset, part.bytes, from)
                                    : out.deliver(part.offset, part.bytes, from);
    });
  }

 private:
  bool one_reader_;
  bool is_cached_;
  Crew crew_;
};

class StagedGather {
 public:
  StagedGather(Channel& channel, const View& in, const View& out, const Blocks& blocks,
               std::optional<int> root)
      : channel_(channel),
        in_(in),
        out_(out),
        blocks_(blocks),
        me_(channel.local_rank()),
        receives_(root.value_or(me_) == me_),
        sends_(root != me_ && channel.local_size() > 1),
        is_pair_(!root && channel.local_size() == 2 && blocks.largest() > sizeof(Header::payload)),
        total_(blocks[channel.local_size() - 1].end()),
        piece_(std::min(blocks.largest(), (is_pair_ ? slice_for : piece_for)(channel, total_))),
        rounds_(rounds_for(blocks.largest(), piece_)),
        stager_(channel, root ? 1 : channel.local_size() - 1) {}

  void run() {
    exchange(
        channel_, {.bytes = is_pair_ ? 2 * piece_ : piece_, .is_gathered = true}, rounds_,
        [&](std::size_t round) { stage(round); }, [&](std::size_t round) { consume(round); });
  }

 private:
  [[nodiscard]] std::byte* staged_by(int rank, std::size_t round) const {
    return is_pair_ ? channel_.pair_slot(rank, 1 - rank, round, piece_)
                    : channel_.window(rank, round);
  }

  void stage(std::size_t round) {
    if (round == 1) stager_.crew().hire(channel_.tuning(), total_);
    if (sends_)
      stager_.put(in_, Range{0, in_.bytes()}.stretch(round, piece_), staged_by(me_, round));
  }

  void consume(std::size_t round) {
    if (!receives_) return;
    for_each_rank(channel_, [&](int peer) {
      if (peer == me_) return copy_own(round);
      stager_.get(out_, blocks_[peer].stretch(round, piece_), staged_by(peer, round),
                  is_pair_ && is_reused(round, rounds_));
    });
    if (is_pair_) channel_.swap_pair_slots(round, piece_);
  }

  // The own block is copied just ahead of its staging. One loop then both reads and writes memory,
  // and staging finds the piece in the cache.
  void copy_own(std::size_t round) {
    const Range all{0, in_.bytes()};
    const Range ahead = round == 0 ? all.stretch(0, 3 * piece_) : all.stretch(round + 2, piece_);
    stager_.crew().share(ahead, [&](Range part) {
      out_.deliver(blocks_[me_].offset + part.offset, part.bytes, in_, part.offset);
    });
  }

  Channel& channel_;
  const View& in_;
  const View& out_;
  const Blocks& blocks_;
  int me_;
  bool receives_;
  bool sends_;
  bool is_pair_;
  std::size_t total_;
  std::size_t piece_;
  std::size_t rounds_;
  Stager stager_;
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
        if (is_root) stager.put(data, all.stretch(round, piece), channel.window(root, round));
      },
      [&](std::size_t round) {
        if (!is_root) stager.get(data, all.stretch(round, piece), channel.window(root, round));
      });
}

void gather_staged(Channel& channel, const View& in, const View& out, const Blocks& blocks,
                   std::optional<int> root) {
  StagedGather(channel, in, out, blocks, root).run();
}

}  // namespace shoal::comm
