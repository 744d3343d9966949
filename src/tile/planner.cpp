#include "tile/planner.h"

#include <algorithm>
#include <bit>
#include <set>

namespace shoal::tile {
namespace {

using Cache = os::Topology::Cache;

// Some virtual machines report no caches.
constexpr std::uint64_t guessed_cache = std::uint64_t{2} << 20U;
constexpr std::uint64_t guessed_inner_cache = std::uint64_t{256} << 10U;
constexpr std::uint64_t guessed_first_cache = std::uint64_t{32} << 10U;
constexpr std::uint64_t fewest_fused_elements = 256;

// Of a level whose caches differ, the smallest. Any worker may run there.
std::uint64_t bytes_at(const os::Topology& topology, int level, std::uint64_t otherwise) {
  std::uint64_t bytes = 0;
  for (const Cache& cache : topology.caches) {
    if (cache.level == level && (bytes == 0 || cache.bytes < bytes)) bytes = cache.bytes;
  }
  return bytes > 0 ? bytes : otherwise;
}

std::uint64_t bytes_of_last(const os::Topology& topology) {
  int level = 2;
  for (const Cache& cache : topology.caches) level = std::max(level, cache.level);
  return bytes_at(topology, level, guessed_cache);
}

// How many of them the cores use.
std::uint64_t count_of(const os::Topology& topology, int os::Topology::Core::* cache) {
  std::set<int> used;
  for (const auto& core : topology.cores) used.insert(core.*cache);
  return std::max<std::uint64_t>(used.size(), 1);
}

}  // namespace

std::uint64_t last_level_bytes(const os::Topology& topology) {
  return bytes_of_last(topology) * count_of(topology, &os::Topology::Core::cache);
}

// A step takes only a few nanoseconds to start, so tiles can be small enough for L1.
std::uint64_t fused_tile_elements(const os::Topology& topology, std::uint64_t live_bytes) {
  const std::uint64_t bytes = bytes_at(topology, 1, guessed_first_cache);
  return std::bit_floor(std::max(bytes / live_bytes, fewest_fused_elements));
}

Proposal propose(const os::Topology& topology, int workers) {
  std::uint64_t cpus = 0;
  for (const auto& core : topology.cores) cpus += core.cpus.size();
  // Workers beyond the CPUs take turns, each for far longer than a tile lasts.
  const std::uint64_t running = std::max<std::uint64_t>(std::min<std::uint64_t>(workers, cpus), 1);
  const auto share_of = [&](std::uint64_t bytes, int os::Topology::Core::* cache) {
    const std::uint64_t caches = count_of(topology, cache);
    return bytes / ((running + caches - 1) / caches);
  };
  const std::uint64_t shared = share_of(bytes_of_last(topology), &os::Topology::Core::cache);
  const std::uint64_t inner =
      share_of(bytes_at(topology, 2, guessed_inner_cache), &os::Topology::Core::second_level);
  const auto rounded = [](std::uint64_t bytes) {
    return std::bit_floor(std::max(bytes, smallest_tile));
  };
  return {.tile = rounded(std::min(shared / 8, 2 * inner)),
          .limit = rounded(shared / 6),
          .inner = rounded(inner / 4)};
}

}  // namespace shoal::tile
