#include "pool/shared/room_map.h"

#include <algorithm>
#include <bit>

namespace shoal::pool {
namespace {

constexpr std::uint64_t all_units = ~std::uint64_t{0};

// Calls `visit` with the position of each word that a run touches, and with the run's bits in it.
template <class Visit>
void for_words_of(std::uint64_t first, std::uint64_t count, Visit visit) {
  const std::uint64_t end = std::min(first + count, RoomMap::tracked);
  while (first < end) {
    const std::uint64_t bits = std::min(64 - (first % 64), end - first);
    visit(first / 64, all_units >> (64 - bits) << (first % 64));
    first += bits;
  }
}

}  // namespace

std::uint64_t RoomMap::next(bool is_used, std::uint64_t unit, std::uint64_t end) const {
  for (; unit < end; unit += 64 - (unit % 64)) {
    // Acquire: pairs with release(), before which the units were emptied.
    const std::uint64_t word = words_[unit / 64].load(std::memory_order_acquire);
    if (const std::uint64_t fitting = (is_used ? word : ~word) >> (unit % 64); fitting != 0) {
      return std::min(unit + static_cast<std::uint64_t>(std::countr_zero(fitting)), end);
    }
  }
  return end;
}

std::uint64_t RoomMap::find(std::uint64_t count) const {
  const std::uint64_t end = std::min(top(), tracked);
  for (std::uint64_t first = next(false, 0, end); first < end;) {
    const std::uint64_t after = next(true, first, std::min(first + count, end));
    if (after == first + count || after == top()) return first;
    first = next(false, after, end);
  }
  return top();
}

void RoomMap::take(std::uint64_t first, std::uint64_t count) {
  top_.store(std::max(top(), first + count), std::memory_order_relaxed);
  for_words_of(first, count, [&](std::uint64_t word, std::uint64_t bits) {
    words_[word].fetch_or(bits, std::memory_order_relaxed);
  });
}

void RoomMap::release(std::uint64_t first, std::uint64_t count) {
  for_words_of(first, count, [&](std::uint64_t word, std::uint64_t bits) {
    words_[word].fetch_and(~bits, std::memory_order_release);
  });
}

}  // namespace shoal::pool
