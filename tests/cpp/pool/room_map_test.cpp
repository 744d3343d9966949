#include "pool/shared/room_map.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <memory>
#include <random>
#include <utility>
#include <vector>

namespace shoal::pool {
namespace {

TEST(RoomMap, finds_the_lowest_free_run) {
  const auto rooms = std::make_unique<RoomMap>();
  std::vector<char> is_used(1U << 14U);
  std::vector<std::pair<std::uint64_t, std::uint64_t>> taken;
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp,bugprone-random-generator-seed)
  for (int step = 0; step < 3000; ++step) {
    const std::uint64_t count = 1U << (random() % 9);
    const auto run = std::search_n(is_used.begin(), is_used.end(), count, 0);
    const auto first = static_cast<std::uint64_t>(run - is_used.begin());
    ASSERT_EQ(rooms->find(count), first);
    rooms->take(first, count);
    std::fill_n(run, count, 1);
    taken.emplace_back(first, count);
    if (taken.size() < 30) continue;
    std::swap(taken[random() % taken.size()], taken.back());
    rooms->release(taken.back().first, taken.back().second);
    std::fill_n(&is_used[taken.back().first], taken.back().second, 0);
    taken.pop_back();
  }
}

TEST(RoomMap, never_hands_out_untracked_units_twice) {
  const auto rooms = std::make_unique<RoomMap>();
  rooms->take(0, RoomMap::tracked - 2);
  ASSERT_EQ(rooms->find(4), RoomMap::tracked - 2);
  rooms->take(RoomMap::tracked - 2, 4);
  EXPECT_EQ(rooms->find(1), RoomMap::tracked + 2);
  rooms->release(RoomMap::tracked - 2, 4);
  EXPECT_EQ(rooms->find(2), RoomMap::tracked - 2);
  EXPECT_EQ(rooms->find(3), RoomMap::tracked + 2);
}

}  // namespace
}  // namespace shoal::pool
