#pragma once

#include <cstddef>

namespace shoal::comm {

/// What chooses and shapes the algorithms. Sizes are in bytes. All ranks of a node hold the same.
/// They change speed and never a result.
struct Tuning {
  /// Up to here, every rank reduces the whole of every input.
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
  /// What travels between nodes at a time. A multiple of 64, and the same on all nodes.
  std::size_t packet = std::size_t{256} * 1024;
};

/// `crowded` says that ranks outnumber CPUs, so that every round costs context switches.
Tuning choose_tuning(int ranks, bool crowded);

}  // namespace shoal::comm
