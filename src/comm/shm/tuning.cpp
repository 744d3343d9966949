#include "comm/shm/tuning.h"

#include <algorithm>

#include "comm/shm/layout.h"

namespace shoal::comm {

Tuning choose_tuning(int ranks, bool crowded) {
  constexpr std::size_t kib = 1024;
  const auto count = static_cast<std::size_t>(ranks);
  // Reducing everything on every rank saves a round, and is worth it while reading all inputs takes
  // less time than that round.
  const std::size_t worth_one_round = crowded ? 64 * kib : 8 * kib;
  // Side by side, ranks do best with rounds that stay in their private caches. Taking turns on a
  // CPU, they do best with few rounds.
  const std::size_t piece = crowded ? 256 * kib : 32 * kib;
  return {
      .whole_limit = std::max<std::size_t>(worth_one_round / count, 64),
      .piece = piece,
      .slice = std::min(piece, window_bytes / count / 64 * 64),
      .direct_slice = std::max(16 * kib * kib / count / 64 * 64, 64 * kib),
      .stage_uncached = !crowded,
      .quick_looks = crowded ? 0 : 512,
  };
}

}  // namespace shoal::comm
