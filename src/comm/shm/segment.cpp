#include "comm/shm/segment.h"

#include <algorithm>
#include <bit>

#include "os/process.h"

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
      ring_ends(members + (ranks * sizeof(Member))),
      rings(ring_ends + (ranks * ranks * sizeof(Counter))),
      homes(round_up(rings + (ranks * ranks * ring_bytes), largest_page)),
      notices(homes + (ranks * own_bytes)),
      end(notices + (ranks * sizeof(Notices))) {}

Segment::Segment(const os::Fd& file, int rank, int size)
    : rank_(rank),
      size_(size),
      offsets_(index(size)),
      mapping_(file, offsets_.end, os::Sharing::internal) {
  // Relaxed: these only take the page faults, before any peer looks.
  home().headers.front().flag.store(0, std::memory_order_relaxed);
  home().busy_blocks[block_count / 2].value.store(0, std::memory_order_relaxed);
  home().for_messages.state.store({}, std::memory_order_relaxed);
  member(rank).nonce_address = reinterpret_cast<std::uintptr_t>(&control().nonce);
}

bool Segment::read_from(int rank, std::uint64_t address, std::span<std::byte> to) const {
  return os::read_memory_of(pid(rank), {member(rank).nonce_address, control().nonce}, address, to);
}

Noticeboard Segment::noticeboard() const {
  const auto pid_of = [this](std::size_t local_rank) {
    const auto rank = static_cast<int>(local_rank);
    // Relaxed: a stale value only leads to a report whose rounds never rise.
    return member(rank).has_left.load(std::memory_order_relaxed) == 0 ? pid(rank) : 0;
  };
  return {{at<Notices>(offsets_.notices), index(size_)}, index(rank_), pid_of};
}

}  // namespace shoal::comm
