#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "support/trial.h"

namespace shoal::test {
namespace {

using comm::index;

// The sizes in bytes at which an algorithm changes or takes one more round.
std::set<std::size_t> boundaries(const comm::Tuning& tuning, int ranks) {
  const std::size_t round = tuning.slice * index(ranks);
  return {0, 32, 32 * index(ranks), tuning.whole_limit, tuning.piece, round, 2 * round};
}

class Collectives : public testing::TestWithParam<Job> {
 protected:
  static void run_ranks(const comm::Tuning& tuning, const std::function<void(const Group&)>& body) {
    test::run_ranks({.ranks = GetParam().ranks, .spread = GetParam().spread, .tuning = tuning},
                    body);
  }
  static void try_real_boundaries(bool crowded);
};

INSTANTIATE_TEST_SUITE_P(Ranks, Collectives,
                         testing::Values(Job{1}, Job{2}, Job{3}, Job{5}, Job{8},
                                         Job{2, Spread::apart}, Job{3, Spread::apart},
                                         Job{5, Spread::dealt}, Job{5, Spread::pairs}),
                         [](const auto& job) {
                           return fmt::format("{}_{}", job.param.ranks,
                                              testing::PrintToString(job.param.spread));
                         });

TEST_P(Collectives, every_type_and_reduction_equals_the_serial_result_around_every_boundary) {
  run_ranks(tiny_tuning, [](const Group& group) {
    auto sizes = boundaries(tiny_tuning, group.size());
    sizes.insert(11 * tiny_tuning.piece * index(group.size()));  // Windows are reused.
    Trial trial(group, *sizes.rbegin());
    std::size_t nudge = 0;
    for (const auto& [dtype, op] : all_reductions()) {
      ++nudge;
      for (const std::size_t bytes : sizes) {
        const std::size_t count = (bytes / kernels::size_of(dtype)) + (nudge % 3);
        trial.run(dtype, op, std::max<std::size_t>(count, 1) - 1);
        if (testing::Test::HasFailure()) return;
      }
    }
  });
}

void Collectives::try_real_boundaries(bool crowded) {
  const comm::Tuning tuning = comm::choose_tuning({GetParam().ranks, crowded});
  run_ranks(tuning, [&](const Group& group) {
    auto sizes = boundaries(tuning, group.size());
    const std::size_t nodes = index(rank_map_of(group).node_count());
    if (nodes > 1) sizes.insert({tuning.packet / 4, tuning.packet / 2 * nodes});
    Trial trial(group, *sizes.rbegin());
    for (const std::size_t bytes : sizes) {
      trial.run(DType::float32, Op::sum, bytes / 4);
      trial.run(DType::float64, Op::avg, (bytes / 8) + 1);
    }
  });
}

TEST_P(Collectives, results_hold_at_the_boundaries_for_a_cpu_per_rank) {
  try_real_boundaries(false);
}

TEST_P(Collectives, results_hold_at_the_boundaries_for_more_ranks_than_cpus) {
  try_real_boundaries(true);
}

}  // namespace
}  // namespace shoal::test
