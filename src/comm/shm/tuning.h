#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "comm/shm/hierarchy.h"

namespace shoal::comm {

inline constexpr std::size_t never = SIZE_MAX;

/// The limits that choose and shape the algorithms. Sizes are in bytes. All ranks of a node hold
/// the same. They change speed and never a result.
struct Tuning {
  /// Up to here, the whole of every input is reduced in one round.
  std::size_t whole_limit;
  /// What one rank stages per round for all others to read. A multiple of 64.
  std::size_t piece;
  /// What one rank stages per round for each other rank. A multiple of 64.
  std::size_t slice;
  /// What one rank reduces of shared arrays between two looks at its peers. A multiple of 64.
  std::size_t direct_slice;
  /// Whether what several ranks will read is staged past the caches.
  bool stage_uncached;
  /// How often a rank looks at its peers' flags, back to back, before it starts a proper wait.
  int quick_looks = 0;
  /// What travels between nodes at a time. A multiple of 128, and the same on all nodes.
  std::size_t packet = std::size_t{1} << 20U;

  /// More ranks than this meet in a tree, whose junctions have up to `fan_in` branches.
  int most_flat_ranks = 16;
  int fan_in = 8;
  /// Up to here, the root of a broadcast does not wait for its readers.
  std::size_t ahead_limit = 0;
  /// A reduction takes a chain from this much for each of its links on. A multiple of 64.
  std::size_t chain_from = never;
  /// From here on, a broadcast is first copied to each socket.
  std::size_t relay_from = never;
  /// From this much of each rank on, an all_gather may read the peers' own memory.
  std::size_t pull_from = never;
  /// A large call takes a thread for each `bytes_per_thread`, up to `threads`.
  int threads = 1;
  std::size_t bytes_per_thread = std::size_t{2} << 20U;
};

struct Conditions {
  int ranks = 1;
  bool crowded = false;  ///< Ranks outnumber CPUs, so every round costs context switches.
  int cpus_per_rank = 1;
};

Tuning choose_tuning(const Conditions& conditions);

/// With fewer ranks in a part of the machine, passing through it saves less than the detour costs.
inline constexpr std::size_t fewest_neighbours = 3;

/// What the algorithms need to know of where a node's ranks run.
struct Neighbourhoods {
  Neighbourhoods() = default;
  explicit Neighbourhoods(std::span<const Place> places);

  /// Ranks that are neighbours both in their order and in the machine: by last-level cache, by NUMA
  /// node and by socket. Those that are too short to be worth a link of a chain are left out.
  std::vector<std::vector<Team>> chains;
  /// The ranks of each socket or, on one socket, of each NUMA node. Empty if there is only one.
  std::vector<Team> sockets;
};

}  // namespace shoal::comm
