// For reduce_scatter, each rank's window has one slot per block, and rank r reduces slot r of all
// windows. Inputs that all lie in one shared array are read where they lie.
#include <algorithm>

#include "comm/coll/intra/algorithms.h"

namespace shoal::comm {
namespace {

class Scattered {
 public:
  Scattered(Channel& channel, const View& in, const View& out, const Blocks& blocks, Op op)
      : channel_(channel),
        in_(in),
        out_(out),
        blocks_(blocks),
        kernel_(kernels::reducer(in.dtype(), op)),
        me_(channel.local_rank()),
        slot_(std::min(blocks.largest(), slice_for(channel, in.bytes()))) {}

  void run() {
    const std::size_t rounds = rounds_for(blocks_.largest(), slot_);
    const auto stage = [&](std::size_t round) {
      stage_slots(channel_, crew_, in_, blocks_, round, slot_);
    };
    const auto consume = [&](std::size_t round) {
      reduce_staged(round, is_reused(round, rounds));
      channel_.swap_pair_slots(round, slot_);
    };
    if (in_.bytes() <= channel_.tuning().whole_limit) {
      return exchange(channel_, {.bytes = slot_ * index(channel_.local_size())}, rounds, stage,
                      consume);
    }
    const Region region = find_region(in_);
    const Inputs inputs = open_large(channel_, in_, region, [&] { stage(0); });
    if (inputs == Inputs::unknown) return;
    crew_.hire(channel_.tuning(), in_.bytes());
    if (inputs == Inputs::staged) return stream(channel_, rounds, stage, consume);
    run_direct(channel_, rounds, [&](std::size_t round) { reduce_shared(*region, round); });
    if (!region->is_whole()) throw_taken_back(channel_);
  }

 private:
  // What `peer` has staged for this rank. Nobody else reads it.
  [[nodiscard]] std::byte* slot_at(int peer, std::size_t round) const {
    return channel_.pair_slot(peer, me_, round, slot_);
  }

  void reduce_staged(std::size_t round, bool is_reused) {
    const Range part = blocks_[me_].stretch(round, slot_);
    if (!in_.contiguous()) in_.read(part.offset, part.bytes, slot_at(me_, round));
    const auto sources = locate_all(channel_, 0, [&](int peer) {
      return peer == me_ && in_.contiguous() ? in_.data() + part.offset : slot_at(peer, round);
    });
    if (is_reused || part.bytes <= kernels::few_lines)
      return reduce_into_output(sources, {}, part, round);
    const auto spent = locate_all(channel_, 1, [&](int peer) { return slot_at(peer, round); });
    reduce_into_output(sources, spent, part, round);
  }

  void reduce_shared(const os::SharedMemory& region, std::size_t round) {
    const Range part = blocks_[me_].stretch(round, slot_);
    const auto sources = locate_all(channel_, 0, [&](int peer) {
      return region.data() + location_of(channel_, peer).offset + part.offset;
    });
    reduce_into_output(sources, {}, part, round);
  }

  // The result also overwrites the peers' entries of `spent`, for the reason of kernels::take().
  void reduce_into_output(kernels::Sources sources, std::span<std::byte*> spent, Range part,
                          std::size_t round) {
    const std::size_t offset = part.offset - blocks_[me_].offset;
    std::byte* target = out_.contiguous() ? out_.data() + offset : slot_at(me_, round);
    if (!spent.empty()) spent[index(me_)] = target;
    fold(crew_, kernel_, sources, spent.empty() ? std::span(&target, 1) : spent, part.bytes);
    if (!out_.contiguous()) out_.write(offset, part.bytes, target);
  }

  Channel& channel_;
  const View& in_;
  const View& out_;
  const Blocks& blocks_;
  kernels::Reduce kernel_;
  int me_;
  std::size_t slot_;
  Crew crew_;
};

}  // namespace

void reduce_scattered(Channel& channel, const View& in, const View& out, const Blocks& blocks,
                      Op op) {
  Scattered(channel, in, out, blocks, op).run();
}

}  // namespace shoal::comm
