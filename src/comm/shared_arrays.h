#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "comm/coll/collectives.h"
#include "comm/core/view.h"
#include "os/fd.h"

// Arrays in shared memory. Each has a memory file of its own, which the kernel frees when the last
// process has dropped it. A refusal is a MemoryError on all ranks, and leaves the group usable.
namespace shoal::comm {

/// Who sees an array where it lies. For anybody else, it is copied.
enum class Users : std::uint8_t { ranks, ranks_and_workers };

/// When an array takes its memory. Only what is taken at once can still be refused.
enum class Backing : std::uint8_t { at_once, on_first_use };

/// Collective. Makes a region per node with `bytes` for each rank, and returns this rank's.
std::shared_ptr<void> allocate(Collectives& all, std::size_t bytes, Users users, Backing backing);

/// Collective. A zero-filled memory file per node, of which `needed` bytes must have room.
os::Fd node_file(Collectives& all, std::size_t bytes, std::size_t needed);

/// Collective. Returns the `bytes` of the root's `source`, stored once per node. A write to them
/// copies the page, and no other rank sees it.
std::shared_ptr<void> share(Collectives& all, const View& source, std::size_t bytes, int root);

}  // namespace shoal::comm
