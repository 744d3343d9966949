#include "comm/shm/tuning.h"

#include <algorithm>

#include "comm/shm/layout.h"

namespace shoal::comm {
namespace {

// About this many cores use up a NUMA node's bandwidth.
constexpr int most_threads = 8;

}  // namespace

Tuning choose_tuning(const Conditions& conditions) {
  constexpr std::size_t kib = 1024;
  const auto count = static_cast<std::size_t>(conditions.ranks);
  const bool crowded = conditions.crowded;
  // Reducing everything at once saves a round, and is worth it while reading all inputs takes less
  // time than that round.
  const std::size_t worth_one_round = crowded ? 64 * kib : 8 * kib;
  // Side by side, ranks do best with rounds that stay in their private caches. Taking turns on a
  // CPU, they do best with few rounds.
  const std::size_t piece = crowded ? 256 * kib : 32 * kib;
  return {
      .whole_limit = std::max<std::size_t>(worth_one_round / count, 256),
      .piece = piece,
      .slice = std::min(piece, window_bytes / count / 64 * 64),
      .direct_slice = std::max(16 * kib * kib / count / 64 * 64, 64 * kib),
      .stage_uncached = !crowded,
      .quick_looks = crowded ? 0 : 512,
      .ahead_limit = slot_window_bytes,
      .chain_from = crowded ? never : 8 * kib,
      .relay_from = crowded ? never : 128 * kib,
      // Staging copies a rank's own part once more, which counts for less with each further rank.
      .pull_from = crowded || count > 4 ? never : 256 * kib,
      .threads = crowded ? 1 : std::min(conditions.cpus_per_rank, most_threads),
  };
}

Neighbourhoods::Neighbourhoods(std::span<const Place> places) {
  const auto is_worth_it = [&](const std::vector<Team>& teams) {
    return teams.size() > 1 && teams.size() * fewest_neighbours <= places.size();
  };
  for (const Level level : {Level::cache, Level::numa_node, Level::socket}) {
    std::vector<Team> runs = runs_at(places, level);
    if (is_worth_it(runs) && (chains.empty() || runs != chains.back())) chains.push_back(runs);
    std::vector<Team> teams = teams_at(places, level);
    if (level != Level::cache && is_worth_it(teams)) sockets = std::move(teams);
  }
}

}  // namespace shoal::comm
