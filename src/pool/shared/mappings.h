#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "os/shared_memory.h"
#include "pool/shared/layout.h"

namespace shoal::pool {

/// Tells the workers that the parent has dropped shared memory that it had sent.
void announce_drop(Header& pool);

/// The regions that a worker used last. Mapping one again can take as long as a pass over it, so
/// they stay for as long as the parent has them.
class MappingCache {
 public:
  void keep(std::shared_ptr<os::SharedMemory> region);
  void drop_orphans(const Header& pool);
  /// Whether the parent has dropped one since then.
  [[nodiscard]] bool has_news(const Header& pool) const {
    return pool.regions_dropped.load(std::memory_order_relaxed) != dropped_;
  }

 private:
  std::vector<std::shared_ptr<os::SharedMemory>> mappings_;  ///< The latest is last.
  std::uint32_t dropped_ = 0;
};

}  // namespace shoal::pool
