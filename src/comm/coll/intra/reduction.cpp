// Three algorithms, chosen by size and by where the inputs lie.
//
// Whole: a small input is staged once, and every rank that wants the result reduces all inputs. It
// takes a single round.
//
// Sliced: a large input streams through the windows. Each rank reduces one slice of every round and
// writes the result over that slice of every window, from where the owners copy it home. A rank
// touches each byte of its input a fixed number of times, however many ranks there are.
//
// Direct: when all inputs lie in the same shared array, each rank reduces its slice where it lies.
#include "comm/coll/intra/reduction.h"

#include <shoal/error.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#include "comm/coll/intra/movement.h"
#include "kernels/reduce.h"
#include "os/shared_memory.h"

namespace shoal::comm {
namespace {

// Fills the channel's list 0 or 1 with the pointers that `locate` gives for all ranks.
template <class Locate>
std::span<std::byte*> locate_all(Channel& channel, std::size_t list, const Locate& locate) {
  const std::span<std::byte*> pointers = channel.pointers(list);
  for (int peer = 0; peer < channel.local_size(); ++peer) pointers[index(peer)] = locate(peer);
  return pointers;
}

// This rank's share of `range`. Shares are whole cache lines, so no two ranks write the same line.
Range own_slice(const Channel& channel, Range range) {
  const std::size_t length = round_up(divide_up(range.bytes, index(channel.local_size())), 64);
  return range.stretch(index(channel.local_rank()), length);
}

using Region = std::shared_ptr<os::SharedMemory>;

// The memory from Group::empty() that holds all of `view`, if the view is contiguous.
Region find_region(const View& view) {
  Region region = view.contiguous() ? os::SharedMemory::containing(view.data()) : nullptr;
  if (!region || region->group_id() == 0 || !region->is_whole()) return nullptr;
  const auto offset = static_cast<std::size_t>(view.data() - region->data());
  return view.bytes() <= region->size() - offset ? region : nullptr;
}

// What a rank tells the others about an input that is too large for its header.
struct Placement {
  std::uint64_t region = 0;  ///< Zero for private memory.
  std::uint64_t offset = 0;
};

Placement placement_of(const Channel& channel, int peer) {
  Placement placement;
  std::memcpy(&placement, channel.note(peer), sizeof(placement));
  return placement;
}

// Opens the exchange. If all ranks' inputs lie in the same region, returns its first byte.
// Otherwise returns null, and the first round is staged and visible on all ranks.
template <class Stage>
std::byte* open_for_large(Channel& channel, const View& in, const Region& region,
                          const Stage& stage) {
  Placement mine;
  if (region) mine = {region->group_id(), static_cast<std::uint64_t>(in.data() - region->data())};
  channel.prepare(window_bytes);
  if (!region) stage(0);
  std::memcpy(channel.note(channel.local_rank()), &mine, sizeof(mine));
  channel.open();

  bool any_shared = region != nullptr;
  bool all_alike = true;
  for (int peer = 0; peer < channel.local_size(); ++peer) {
    if (peer == channel.local_rank()) continue;
    const std::uint64_t theirs = placement_of(channel, peer).region;
    any_shared = any_shared || theirs != 0;
    all_alike = all_alike && theirs == mine.region;
  }
  if (region && all_alike) return region->data();
  if (any_shared) {
    if (region) stage(0);
    channel.sync();
  }
  return nullptr;
}

// Calls `work` for each round of a direct algorithm, and returns once no peer uses this rank's
// array any more. The steps in between make a lost peer show in the middle of a large call.
template <class Work>
void run_direct(Channel& channel, std::size_t rounds, const Work& work) {
  stream(channel, rounds, [](std::size_t /*round*/) {}, work);
  channel.expect_peers_in_call();
  channel.sync();
}

class Reduction {
 public:
  Reduction(Channel& channel, const View& data, Op op, std::optional<int> root)
      : channel_(channel),
        data_(data),
        kernel_(kernels::reducer(data.dtype(), op)),
        root_(root),
        me_(channel.local_rank()),
        wants_result_(root.value_or(me_) == me_),
        all_{0, data.bytes()},
        round_bytes_(channel.tuning().slice * index(channel.local_size())) {}

  void whole() {
    channel_.prepare(all_.bytes);
    data_.read(0, all_.bytes, channel_.window(me_, 0));
    channel_.open();
    if (!wants_result_) return;
    const auto sources = locate_all(channel_, 0, [&](int peer) {
      return peer == me_ && data_.contiguous() ? data_.data() : channel_.window(peer, 0);
    });
    // Peers are still reading the first window, so a strided result passes through the second.
    std::byte* target = data_.contiguous() ? data_.data() : channel_.window(me_, 1);
    kernel_(sources, {&target, 1}, all_.bytes);
    if (!data_.contiguous()) data_.write(0, all_.bytes, target);
  }

  void large() {
    const Region region = find_region(data_);
    try {
      large(region);
    } catch (...) {
      // A peer that has stalled in the direct algorithm would write to the array whenever it woke.
      // The group breaks first, so that such a peer does not trust what it reads.
      if (region && wants_result_ && !channel_.health().in_forked_child()) {
        channel_.give_up();
        region->take_back({data_.data(), data_.bytes()});
      }
      throw;
    }
  }

 private:
  void large(const Region& region) {
    const auto stage = [&](std::size_t round) { restage(round); };
    if (open_for_large(channel_, data_, region, stage) != nullptr) return direct(*region);

    const std::size_t rounds = rounds_for(all_.bytes, round_bytes_);
    stream(channel_, rounds, stage, [&](std::size_t round) { reduce_own_slice(round); });
    if (!wants_result_) {
      channel_.arrive();
      return;
    }
    // All but the last two rounds are known to be complete.
    const std::uint64_t all_reduced = channel_.arrive();
    for (std::size_t round = rounds - std::min(rounds, window_count); round < rounds; ++round) {
      if (round + 2 >= rounds) channel_.await(all_reduced);
      collect(round);
    }
  }

  // Visits what passes through this rank's window in `round`. Its own slice need not, if the kernel
  // can reach it in the caller's array.
  template <class Visit>
  void for_staged_parts(std::size_t round, const Visit& visit) const {
    const Range chunk = all_.stretch(round, round_bytes_);
    const Range own = data_.contiguous() ? own_slice(channel_, chunk) : Range{chunk.end(), 0};
    std::byte* window = channel_.window(me_, round);
    visit(Range{chunk.offset, own.offset - chunk.offset}, window);
    visit(Range{own.end(), chunk.end() - own.end()}, window + (own.end() - chunk.offset));
  }

  // Stages `round`, after collecting the result that its window still holds.
  void restage(std::size_t round) const {
    const bool holds_result = wants_result_ && round >= window_count;
    // Two full rounds have the same parts, a fixed distance apart.
    const bool in_one_pass =
        holds_result && data_.contiguous() && (round + 1) * round_bytes_ <= all_.bytes;
    if (holds_result && !in_one_pass) collect(round - window_count);
    for_staged_parts(round, [&](Range part, std::byte* in_window) {
      if (!in_one_pass) return data_.read(part.offset, part.bytes, in_window);
      std::byte* next = data_.data() + part.offset;
      kernels::restage(next - (window_count * round_bytes_), in_window, next, part.bytes);
    });
  }

  void reduce_own_slice(std::size_t round) {
    const Range chunk = all_.stretch(round, round_bytes_);
    const Range own = own_slice(channel_, chunk);
    const auto in_window = [&](int peer) {
      return channel_.window(peer, round) + (own.offset - chunk.offset);
    };
    const auto slices = locate_all(channel_, 0, [&](int peer) {
      return peer == me_ && data_.contiguous() ? data_.data() + own.offset : in_window(peer);
    });
    if (wants_result_) return kernel_(slices, slices, own.bytes);
    // Only the root needs it, but all windows get it, for the reason of kernels::take().
    const auto windows = locate_all(channel_, 1, in_window);
    kernel_(slices, windows, own.bytes);
  }

  void collect(std::size_t round) const {
    for_staged_parts(round, [&](Range part, const std::byte* in_window) {
      data_.write(part.offset, part.bytes, in_window);
    });
  }

  void direct(const os::SharedMemory& region) {
    const std::size_t length = channel_.tuning().direct_slice * index(channel_.local_size());
    run_direct(channel_, rounds_for(all_.bytes, length), [&](std::size_t round) {
      const Range own = own_slice(channel_, all_.stretch(round, length));
      const auto slices = locate_all(channel_, 0, [&](int peer) {
        return (peer == me_ ? data_.data() : region.data() + placement_of(channel_, peer).offset) +
               own.offset;
      });
      kernel_(slices, root_ ? slices.subspan(index(*root_), 1) : slices, own.bytes);
    });
    if (wants_result_ && !region.is_whole()) {
      throw Error(channel_.where() + ": a call on another part of this shared array has failed.");
    }
  }

  Channel& channel_;
  const View& data_;
  kernels::Reduce kernel_;
  std::optional<int> root_;
  int me_;
  bool wants_result_;
  Range all_;
  std::size_t round_bytes_;
};

// Each rank's window has one slot per block, and rank r reduces slot r of all windows.
class ScatteredReduction {
 public:
  ScatteredReduction(Channel& channel, const View& in, const View& out, const Blocks& blocks, Op op)
      : channel_(channel),
        in_(in),
        out_(out),
        blocks_(blocks),
        kernel_(kernels::reducer(in.dtype(), op)),
        me_(channel.local_rank()),
        slot_(std::min(blocks.largest(), channel.tuning().slice)) {}

  void run() {
    const std::size_t rounds = rounds_for(blocks_.largest(), slot_);
    const auto stage = [&](std::size_t round) {
      stage_slots(channel_, in_, blocks_, round, slot_);
    };
    const auto consume = [&](std::size_t round) { reduce_staged(round); };
    if (in_.bytes() <= channel_.tuning().whole_limit) {
      exchange(channel_, rounds, slot_ * index(channel_.local_size()), stage, consume);
    } else if (std::byte* region = open_for_large(channel_, in_, find_region(in_), stage)) {
      run_direct(channel_, rounds, [&](std::size_t round) { reduce_direct(region, round); });
    } else {
      stream(channel_, rounds, stage, consume);
    }
  }

 private:
  // This rank's slot in the window of `peer`. Nobody else reads it.
  [[nodiscard]] std::byte* slot_at(int peer, std::size_t round) const {
    return channel_.window(peer, round) + (index(me_) * slot_);
  }

  void reduce_staged(std::size_t round) {
    const Range part = blocks_[me_].stretch(round, slot_);
    if (!in_.contiguous()) in_.read(part.offset, part.bytes, slot_at(me_, round));
    const auto sources = locate_all(channel_, 0, [&](int peer) {
      return peer == me_ && in_.contiguous() ? in_.data() + part.offset : slot_at(peer, round);
    });
    if (part.bytes <= kernels::few_lines) return reduce_into_output(sources, {}, part, round);
    const auto spent = locate_all(channel_, 1, [&](int peer) { return slot_at(peer, round); });
    reduce_into_output(sources, spent, part, round);
  }

  void reduce_direct(std::byte* region, std::size_t round) {
    const Range part = blocks_[me_].stretch(round, slot_);
    const auto sources = locate_all(channel_, 0, [&](int peer) {
      return region + placement_of(channel_, peer).offset + part.offset;
    });
    reduce_into_output(sources, {}, part, round);
  }

  // The result also overwrites the peers' entries of `spent`, for the reason of kernels::take().
  void reduce_into_output(kernels::Sources sources, std::span<std::byte*> spent, Range part,
                          std::size_t round) const {
    const std::size_t offset = part.offset - blocks_[me_].offset;
    std::byte* target = out_.contiguous() ? out_.data() + offset : slot_at(me_, round);
    if (!spent.empty()) spent[index(me_)] = target;
    kernel_(sources, spent.empty() ? std::span(&target, 1) : spent, part.bytes);
    if (!out_.contiguous()) out_.write(offset, part.bytes, target);
  }

  Channel& channel_;
  const View& in_;
  const View& out_;
  const Blocks& blocks_;
  kernels::Reduce kernel_;
  int me_;
  std::size_t slot_;
};

}  // namespace

void reduce(Channel& channel, const View& data, Op op, std::optional<int> root) {
  if (channel.local_size() == 1) return;
  Reduction reduction(channel, data, op, root);
  if (data.bytes() <= channel.tuning().whole_limit) {
    reduction.whole();
  } else {
    reduction.large();
  }
}

void reduce_scatter(Channel& channel, const View& in, const View& out, const Blocks& blocks,
                    Op op) {
  ScatteredReduction(channel, in, out, blocks, op).run();
}

}  // namespace shoal::comm
