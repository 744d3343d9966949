#include <gmock/gmock.h>
#include <shoal/tile.h>

#include <algorithm>
#include <deque>

#include "support/machines.h"
#include "tile/probe.h"
#include "tile/recycler.h"

namespace shoal::tile {
namespace {

using namespace test::machines;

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

}  // namespace
}  // namespace shoal::tile
