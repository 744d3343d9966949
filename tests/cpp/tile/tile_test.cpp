#include <gmock/gmock.h>
#include <linux/perf_event.h>
#include <shoal/tile.h>

#include <algorithm>
#include <deque>

#include "os/usage.h"
#include "sweep/sweep.h"
#include "tile/probe.h"
#include "tile/recycler.h"

namespace shoal::tile {
namespace {

constexpr std::uint64_t kib = 1024;
constexpr std::uint64_t mib = 1024 * kib;

os::Topology desktop() {
  return os::made_up_topology(
      "l3:1(size=20971520) l2:10(size=262144) l1d:1(size=32768) core:1 pu:2");
}

os::Topology server() {
  return os::made_up_topology("package:2 l3:8(size=33554432) l2:8(size=1048576) core:1 pu:2");
}

TEST(Planner, keeps_all_workers_tiles_within_a_shared_cache) {
  const os::Topology topology = desktop();
  EXPECT_EQ(propose(topology, 1), (Proposal{512 * kib, 2 * mib, 64 * kib}));
  EXPECT_EQ(propose(topology, 10), (Proposal{256 * kib, 256 * kib, 64 * kib}));
  EXPECT_EQ(propose(topology, 20), (Proposal{128 * kib, 128 * kib, 32 * kib}));
  EXPECT_EQ(propose(topology, 500), propose(topology, 20));
  for (int workers = 1; workers <= 20; ++workers) {
    const auto [tile, limit, inner] = propose(topology, workers);
    EXPECT_LE(tile, limit);
    EXPECT_LE(6 * limit * workers, 20 * mib);
  }
}

TEST(Planner, counts_only_the_workers_that_share_each_cache) {
  os::Topology topology = server();
  EXPECT_EQ(propose(topology, 16), propose(topology, 1));
  EXPECT_EQ(propose(topology, 128), (Proposal{512 * kib, 512 * kib, 256 * kib}));
  EXPECT_EQ(last_level_bytes(topology), 512 * mib);
  topology.cores.resize(8);  // As under taskset.
  EXPECT_EQ(propose(topology, 8), (Proposal{512 * kib, 512 * kib, 256 * kib}));
}

TEST(Planner, copes_with_few_caches_or_none) {
  EXPECT_EQ(propose(os::made_up_topology("l2:1(size=4194304) core:4 pu:1"), 4).tile, 128 * kib);
  EXPECT_EQ(propose(os::made_up_topology("core:4 pu:1"), 1).tile, 256 * kib);
  EXPECT_EQ(propose(os::made_up_topology("core:256 pu:1"), 256).tile, smallest_tile);
}

// Each call costs as much as `call_bytes` do, and bytes cost twice as much beyond `cliff`.
std::uint64_t settled_size(double call_bytes, std::uint64_t cliff, std::uint64_t row_bytes = 8) {
  Probe probe({.tile = mib, .limit = 4 * mib, .inner = 128 * kib}, row_bytes);
  for (int tile = 0; tile < 60 && !probe.is_settled(); ++tile) {
    const double time =
        (probe.size() > cliff ? 2 : 1) + (call_bytes / static_cast<double>(probe.size()));
    probe.record(tile % 5 < 2 ? 9 * time : time);
  }
  EXPECT_TRUE(probe.is_settled());
  return probe.size();
}

TEST(Probe, follows_the_times_through_noise) {
  EXPECT_EQ(settled_size(0, 64 * mib), mib);
  EXPECT_EQ(settled_size(kib, 512 * kib), 512 * kib);
  EXPECT_EQ(settled_size(200 * kib, 64 * mib), 4 * mib);
  EXPECT_EQ(settled_size(200 * kib, 2 * mib), 2 * mib);
  EXPECT_EQ(settled_size(1e9, 64 * mib), 32 * mib);
  EXPECT_EQ(settled_size(0, 0, 3 * mib), 3 * mib);
}

TEST(Probe, finds_the_fast_sizes_far_below_a_slow_proposal) {
  for (const std::uint64_t cliff : {128 * kib, 256 * kib}) {
    EXPECT_EQ(settled_size(kib, cliff), cliff);
  }
}

TEST(Probe, goes_below_its_first_size_while_that_pays) {
  Probe probe({.tile = mib, .limit = mib, .inner = 256 * kib}, 8);
  for (int tile = 0; tile < 60; ++tile) {
    probe.record(static_cast<double>(std::max(probe.size(), 64 * kib)));
  }
  EXPECT_TRUE(probe.is_settled());
  EXPECT_EQ(probe.size(), 64 * kib);
}

TEST(ForEachTile, covers_a_range_once_and_in_order) {
  for (const std::size_t count : {0, 1, 1000, 3'000'001}) {
    std::vector<int> values(count, 1);
    std::size_t next = 0;
    for_each_tile(values, [&](std::span<int> tile, std::size_t first) {
      EXPECT_EQ(first, std::exchange(next, next + tile.size()));
      for (int& each : tile) each += 1;
    });
    EXPECT_EQ(std::ranges::count(values, 2), count);
  }
}

TEST(ForEachTile, takes_other_ranges_and_a_fixed_size) {
  std::vector<std::size_t> sizes;
  const auto note = [&](const auto& tile) { sizes.push_back(tile.size()); };
  EXPECT_EQ(for_each_tile(std::deque<int>(10), note, {.tile_bytes = 17}), 17);
  for_each_tile(std::views::iota(0, 2), note, {.tile_bytes = 100, .item_bytes = 4000});
  EXPECT_THAT(sizes, testing::ElementsAre(4, 4, 2, 1, 1));
  EXPECT_THROW(for_each_tile(sizes, note, {.tile_bytes = 0}), std::invalid_argument);
}

TEST(Recycler, hands_out_the_closest_fit_and_zeroes_it_on_request) {
  Recycler recycler;
  void* small = recycler.allocate(10 * kib);
  auto* large = static_cast<char*>(recycler.allocate(100 * kib));
  std::fill_n(large, 100 * kib, 1);
  recycler.release(small);
  recycler.release(large);
  EXPECT_EQ(recycler.allocate(9 * kib), small);
  ASSERT_EQ(recycler.allocate_zeros(50 * kib), large);
  EXPECT_EQ(std::count(large, large + (50 * kib), 0), 50 * kib);
  EXPECT_EQ(recycler.allocate(SIZE_MAX - 1), nullptr);
  recycler.release(small);
  recycler.release(large);
}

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
}  // namespace shoal::tile
