#include "pool/shared/mappings.h"

#include <utility>

namespace shoal::pool {

void announce_drop(Header& pool) {
  // Release: pairs with the acquire in MappingCache::drop_orphans(), which finds the file closed.
  pool.regions_dropped.fetch_add(1, std::memory_order_release);
  pool.work.ring();
}

void MappingCache::keep(std::shared_ptr<os::SharedMemory> region) {
  constexpr std::size_t most_kept = 8;
  std::erase(mappings_, region);
  if (mappings_.size() == most_kept) mappings_.erase(mappings_.begin());
  mappings_.push_back(std::move(region));
}

void MappingCache::drop_orphans(const Header& pool) {
  const std::uint32_t dropped = pool.regions_dropped.load(std::memory_order_acquire);
  if (std::exchange(dropped_, dropped) == dropped) return;
  std::erase_if(mappings_, [](const auto& region) { return !region->is_still_at_origin(); });
}

}  // namespace shoal::pool
