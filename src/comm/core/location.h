#pragma once

#include <cstdint>
#include <memory>

#include "comm/core/view.h"
#include "os/shared_memory.h"

namespace shoal::comm {

/// Memory from Group::empty(), which all ranks of a node have mapped.
using Region = std::shared_ptr<os::SharedMemory>;

/// The region that holds all of `view`, if the view is contiguous.
inline Region region_around(const View& view) {
  Region region = view.contiguous() ? os::SharedMemory::containing(view.data()) : nullptr;
  if (!region || region->group_id() == 0) return nullptr;
  const auto offset = static_cast<std::size_t>(view.data() - region->data());
  return view.bytes() <= region->size() - offset ? region : nullptr;
}

/// The same, if peers still see all of it.
inline Region find_region(const View& view) {
  Region region = region_around(view);
  return region && region->is_whole() ? region : nullptr;
}

/// Where an array lies, for another process of its node.
struct Location {
  std::uint64_t region = 0;  ///< Zero for private memory.
  std::uint64_t offset = 0;
  std::uint64_t address = 0;  ///< In its owner's process. Zero unless it is contiguous.

  static Location of(const View& view, const Region& region) {
    const auto address = view.contiguous() ? reinterpret_cast<std::uintptr_t>(view.data()) : 0;
    if (!region) return {.address = address};
    return {region->group_id(), static_cast<std::uint64_t>(view.data() - region->data()), address};
  }

  /// Null unless this process still has all of that region.
  [[nodiscard]] Region own_region() const {
    Region found = region != 0 ? os::SharedMemory::with_group_id(region) : nullptr;
    return found && found->is_whole() ? found : nullptr;
  }
};

}  // namespace shoal::comm
