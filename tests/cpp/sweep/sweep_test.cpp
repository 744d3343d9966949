#include "sweep/sweep.h"

#include <gmock/gmock.h>
#include <linux/perf_event.h>

#include <algorithm>

#include "os/memory.h"
#include "os/usage.h"
#include "support/machines.h"
#include "sweep/report.h"

namespace shoal::sweep {
namespace {

using namespace test::machines;

TEST(Sweep, fits_a_large_machine_into_half_of_its_memory) {
  const Sweep sweep = plan_sweep({}, server(), 256, 64 * kib * mib);
  EXPECT_THAT(sweep.processes, testing::ElementsAre(1, 2, 8, 32, 128, 256));
  EXPECT_EQ(sweep.array_bytes, 32 * mib);
  EXPECT_LE(3 * sweep.held_bytes * 256, 32 * kib * mib);
  EXPECT_THROW(plan_sweep({.array_bytes = 64 * mib}, server(), 256, 64 * kib * mib),
               std::invalid_argument);
  const std::vector<int> order = spread_order(server());
  EXPECT_EQ(std::tie(order[0], order[1], order[16], order[128]), std::tuple(0, 16, 2, 1));
}

TEST(Sweep, recommends_the_fewest_processes_and_the_largest_tile_that_do_as_well) {
  Sweep sweep = plan_sweep({}, desktop(), 20, 64 * kib * mib);
  for (Row& row : sweep.rows) {
    const int processes = row.load.processes;
    row.sample.speed = std::min(processes, 4) * (row.size * processes > mib ? 0.5 : 1) / processes;
  }
  const auto [tile_bytes, processes] = advise(sweep, desktop());
  EXPECT_EQ(std::pair(tile_bytes, processes), std::pair(128 * kib, 4));
}

TEST(Sweep, compares_the_speed_of_compute_with_that_of_one_process) {
  Sweep sweep = plan_sweep({}, server(), 256, 64 * kib * mib);
  summarise(sweep, [](const Load& load) {
    const double cores = load.kernel == Kernel::compute ? 128 : 8;
    Sample sample;
    sample.speed = 10 * std::min(1.0, cores / load.processes);
    return sample;
  });
  EXPECT_EQ(sweep.compute_slowdown.at(128), 1);
  EXPECT_EQ(sweep.compute_slowdown.at(256), 2);
  EXPECT_EQ(sweep.memory_limit, 80);
}

TEST(Sweep, prints_each_figure_of_a_row_in_the_unit_of_its_column) {
  Sweep sweep = plan_sweep({.processes = {2}, .array_bytes = mib}, desktop(), 20, 64 * kib * mib);
  summarise(sweep, [](const Load& load) {
    return Sample{.speed = load.kernel == Kernel::read ? 8e9 : 2e9,
                  .switches = 7,
                  .faults = 3.0 / mib,
                  .misses = 5.0 / kib};
  });
  EXPECT_THAT(sweep_tables(sweep, desktop()),
              testing::ContainsRegex("32 KiB +reused +2 +524 µs +4.0 +25% +1.00x +7 +3.0 +5.0\n"));
}

// Most virtual machines have no counter of cache misses, but the kernel's own are read alike.
TEST(Counter, counts_where_it_can_and_is_otherwise_unavailable) {
  EXPECT_FALSE(os::Counter(PERF_TYPE_SOFTWARE, 9999).read());
  const os::Counter faults(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS);
  const auto before = faults.read();
  if (!before) GTEST_SKIP() << "this system refuses perf_event_open";
  const os::Mapping page(os::page_size());
  *page.data() = std::byte{1};
  EXPECT_GT(faults.read(), before);
}

}  // namespace

}  // namespace shoal::sweep
