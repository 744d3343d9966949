// A large reduction streams through the windows. Each rank reduces one slice of every round and
// writes the result over that slice of every window, from where the owners copy it home. A rank
// touches each byte of its input a fixed number of times, however many ranks there are.
#include <algorithm>

#include "comm/coll/intra/algorithms.h"

namespace shoal::comm {
namespace {

class Sliced {
 public:
  Sliced(Channel& channel, const Reduction& call)
      : channel_(channel),
        call_(call),
        kernel_(kernels::reducer(call.in.dtype(), call.op)),
        me_(channel.local_rank()),
        wants_result_(call.is_wanted_by(me_)),
        is_dense_(call.in.contiguous() && (call.out.contiguous() || !wants_result_)),
        all_{0, call.in.bytes()},
        round_bytes_(slice_for(channel, all_.bytes) * index(channel.local_size())) {}

  void run(const Region& region) {
    const Inputs inputs = open_large(channel_, call_.in, region, [&] { restage(0); });
    if (inputs == Inputs::shared) reduce_direct(channel_, call_, *region);
    if (inputs != Inputs::staged) return;

    crew_.hire(channel_.tuning(), all_.bytes);
    const std::size_t rounds = rounds_for(all_.bytes, round_bytes_);
    stream(
        channel_, rounds, [&](std::size_t round) { restage(round); },
        [&](std::size_t round) { reduce_own_slice(round); });
    const std::uint64_t all_reduced = channel_.arrive();
    if (!wants_result_) return;
    // All but the last two rounds are known to be complete.
    for (std::size_t round = rounds - std::min(rounds, window_count); round < rounds; ++round) {
      if (round + 2 >= rounds) channel_.await(all_reduced);
      collect(round);
    }
  }

 private:
  [[nodiscard]] Range own_slice(Range chunk) const {
    return slice_of(chunk, index(me_), index(channel_.local_size()));
  }

  // Visits what passes through this rank's window in `round`. Its own slice need not, if the kernel
  // can reach it in the caller's arrays.
  template <class Visit>
  void for_staged_parts(std::size_t round, const Visit& visit) {
    const Range chunk = all_.stretch(round, round_bytes_);
    const Range own = is_dense_ ? own_slice(chunk) : Range{chunk.end(), 0};
    std::byte* window = channel_.window(me_, round);
    const auto visit_part = [&](Range part) { visit(part, window + (part.offset - chunk.offset)); };
    if (own.offset > chunk.offset) {
      crew_.share(Range{chunk.offset, own.offset - chunk.offset}, visit_part);
    }
    if (own.end() < chunk.end()) crew_.share(Range{own.end(), chunk.end() - own.end()}, visit_part);
  }

  // Stages `round`, after collecting the result that its window still holds.
  void restage(std::size_t round) {
    const bool holds_result = wants_result_ && round >= window_count;
    // Two full rounds have the same parts, a fixed distance apart.
    const bool in_one_pass = holds_result && is_dense_ && (round + 1) * round_bytes_ <= all_.bytes;
    if (holds_result && !in_one_pass) collect(round - window_count);
    for_staged_parts(round, [&](Range part, std::byte* in_window) {
      if (!in_one_pass) return call_.in.read(part.offset, part.bytes, in_window);
      count_read(in_window, part.bytes);
      count_write(in_window, part.bytes);
      kernels::restage(call_.out.data() + part.offset - (window_count * round_bytes_), in_window,
                       call_.in.data() + part.offset, part.bytes);
    });
  }

  void reduce_own_slice(std::size_t round) {
    const Range chunk = all_.stretch(round, round_bytes_);
    const Range own = own_slice(chunk);
    const auto in_window = [&](int peer) {
      return channel_.window(peer, round) + (own.offset - chunk.offset);
    };
    const auto sources = locate_all(channel_, 0, in_window);
    // Even if only the root needs it, all windows get it, for the reason of kernels::take().
    const auto targets = locate_all(channel_, 1, in_window);
    if (is_dense_) sources[index(me_)] = call_.in.data() + own.offset;
    if (is_dense_ && wants_result_) targets[index(me_)] = call_.out.data() + own.offset;
    fold(crew_, kernel_, sources, targets, own.bytes);
  }

  void collect(std::size_t round) {
    for_staged_parts(round, [&](Range part, const std::byte* in_window) {
      call_.out.write(part.offset, part.bytes, in_window);
    });
  }

  Channel& channel_;
  const Reduction& call_;
  kernels::Reduce kernel_;
  int me_;
  bool wants_result_;
  bool is_dense_;
  Range all_;
  std::size_t round_bytes_;
  Crew crew_;
};

}  // namespace

void reduce_sliced(Channel& channel, const Reduction& call) {
  const bool wants_result = call.is_wanted_by(channel.local_rank());
  // The direct algorithm writes to the inputs.
  const bool is_in_place = call.out.contiguous() && call.out.data() == call.in.data();
  const Region region = is_in_place || !wants_result ? find_region(call.in) : nullptr;
  try {
    Sliced(channel, call).run(region);
  } catch (...) {
    // A peer that has stalled in the direct algorithm would write to the array whenever it woke.
    // The group breaks first, so that such a peer does not trust what it reads.
    // In the background, it may have been shown to them while its region was still whole.
    const Region shown = is_in_place && wants_result ? region_around(call.in) : nullptr;
    if (shown && !channel.health().in_forked_child()) {
      channel.give_up();
      shown->take_back({call.in.data(), call.in.bytes()});
    }
    throw;
  }
}

}  // namespace shoal::comm
