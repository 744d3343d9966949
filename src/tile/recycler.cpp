#include "tile/recycler.h"

#include <malloc.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "os/memory.h"
#include "os/self.h"

namespace shoal::tile {
namespace {

// malloc recycles smaller blocks well.
constexpr std::size_t smallest_spare = 4096;
// The probe's smaller tiles reuse the blocks of its larger ones.
constexpr std::size_t most_slack = 16;
constexpr std::size_t most_padded = 12;
constexpr std::size_t cache_line = 64;

}  // namespace

// The closest fit, and of those the latest.
void* Recycler::reuse(std::size_t bytes) noexcept {
  if (bytes < smallest_spare) return nullptr;
  const std::scoped_lock lock(os::process_mutex());
  auto best = spare_.end();
  for (auto each = spare_.begin(); each != spare_.end(); ++each) {
    const bool fits = each->bytes >= bytes && each->bytes / most_slack <= bytes;
    if (fits && (best == spare_.end() || each->bytes <= best->bytes)) best = each;
  }
  if (best == spare_.end()) return nullptr;
  void* block = best->block;
  spare_.erase(best);
  return block;
}

void* Recycler::allocate(std::size_t bytes) noexcept {
  if (bytes < smallest_spare) return std::malloc(std::max<std::size_t>(bytes, 1));
  if (void* block = reuse(bytes)) return block;
  // A function that needs ever more blocks is keeping them, and would keep their padding too.
  const bool may_pad = bytes >= os::huge_page_bytes / 4 &&
                       padded_.fetch_add(1, std::memory_order_relaxed) < most_padded;
  if (may_pad || bytes >= 2 * os::huge_page_bytes) return os::allocate_huge(bytes);
  void* block = nullptr;
  return posix_memalign(&block, cache_line, bytes) == 0 ? block : nullptr;
}

void* Recycler::allocate_zeros(std::size_t bytes) noexcept {
  void* block = reuse(bytes);
  return block != nullptr ? std::memset(block, 0, bytes)
                          : std::calloc(std::max<std::size_t>(bytes, 1), 1);
}

void* Recycler::resize(void* block, std::size_t bytes) noexcept {
  return std::realloc(block, std::max<std::size_t>(bytes, 1));
}

void Recycler::release(void* block) noexcept {
  if (const std::size_t bytes = malloc_usable_size(block); bytes >= smallest_spare) {
    const std::scoped_lock lock(os::process_mutex());
    if (!is_closed_) {
      const Spare kept{std::exchange(block, nullptr), bytes};
      if (spare_.size() == most_spares) {
        block = spare_.front().block;
        spare_.erase(spare_.begin());
      }
      spare_.push_back(kept);
    }
  }
  std::free(block);
}

void Recycler::close() noexcept {
  std::vector<Spare> spare;
  {
    const std::scoped_lock lock(os::process_mutex());
    is_closed_ = true;
    spare.swap(spare_);
  }
  for (const Spare& each : spare) std::free(each.block);
}

}  // namespace shoal::tile
