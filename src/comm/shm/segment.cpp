#include "comm/shm/segment.h"

#include <algorithm>
#include <bit>

namespace shoal::comm {
namespace {

// A rank's rings share a budget, but each holds at least one buffered message.
constexpr std::size_t ring_budget = std::size_t{2} * 1024 * 1024;
constexpr std::size_t smallest_ring = std::size_t{8} * 1024;
constexpr std::size_t largest_ring = std::size_t{256} * 1024;

}  // namespace

Segment::Offsets::Offsets(std::size_t ranks)
    : ring_bytes(std::clamp(std::bit_floor(ring_budget / ranks), smallest_ring, largest_ring)),
      members(sizeof(Control)),
      headers(members + (ranks * sizeof(Member))),
      steps(headers + (2 * ranks * sizeof(Header))),
      ring_ends(steps + (ranks * sizeof(Counter))),
      rings(ring_ends + (ranks * ranks * sizeof(RingEnds))),
      windows(rings + (ranks * ranks * ring_bytes)),
      notices(windows + (ranks * staging_stride)),
      end(notices + (ranks * sizeof(Notices))) {}

Segment::Segment(const os::Fd& file, int rank, int size)
    : rank_(rank),
      size_(size),
      offsets_(index(size)),
      mapping_(file, offsets_.end, os::Sharing::internal) {}

Noticeboard Segment::noticeboard() const {
  const auto pid_of = [this](std::size_t local_rank) {
    const auto rank = static_cast<int>(local_rank);
    // Relaxed: a stale value only leads to a report whose rounds never rise.
    return member(rank).has_left.load(std::memory_order_relaxed) == 0 ? pid(rank) : 0;
  };
  return {{at<Notices>(offsets_.notices), index(size_)}, index(rank_), pid_of};
}

}  // namespace shoal::comm
