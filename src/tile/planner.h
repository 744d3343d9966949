#pragma once

#include <cstdint>

#include "os/topology.h"

// A tile's size is that of its inputs. Its temporaries and its result take several times as much.
namespace shoal::tile {

inline constexpr std::uint64_t smallest_tile = std::uint64_t{16} << 10U;

/// Powers of two, in bytes.
struct Proposal {
  std::uint64_t tile;
  /// Beyond this, the tiles of all workers together are likely to outgrow the shared cache.
  std::uint64_t limit;
  /// Up to here, a tile and its temporaries are likely to stay in a worker's part of L2.
  std::uint64_t inner;

  bool operator==(const Proposal&) const = default;
};

/// For `workers` that run at once, spread over the cores of `topology`.
Proposal propose(const os::Topology& topology, int workers);

/// The elements in a tile of a fused program, which needs `live_bytes` for each. It does not depend
/// on the number of threads, so neither does the order of a sum.
std::uint64_t fused_tile_elements(const os::Topology& topology, std::uint64_t live_bytes);

/// The bytes of the last-level caches that the cores of `topology` have, or a guess if none are
/// known.
std::uint64_t last_level_bytes(const os::Topology& topology);

}  // namespace shoal::tile
