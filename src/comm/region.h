#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "comm/collectives.h"
#include "comm/view.h"

// Arrays in shared memory. Each has a memory file of its own, which the kernel frees when the last
// process has dropped it. A refusal is a MemoryError on all ranks, and leaves the group usable.
namespace shoal::comm {

/// Collective. Makes a region per node with `bytes` for each rank, and returns this rank's.
std::shared_ptr<void> allocate(Collectives& all, std::size_t bytes);

/// Collective. Returns the `bytes` of the root's `source`, stored once per node. A write to them
/// copies the page, and no other rank sees it.
std::shared_ptr<void> share(Collectives& all, const View& source, std::size_t bytes, int root);

struct RegionBase {
  std::uint64_t id;  ///< The same in every process, and never zero.
  std::byte* data;
};

/// The region from allocate() that holds all of `view`, if the view is contiguous.
std::optional<RegionBase> find_region(const View& view);

/// Moves `view` out of the peers' reach, with its address and its contents. From then on
/// find_region() knows no part of its region.
void take_back(const View& view);

}  // namespace shoal::comm
