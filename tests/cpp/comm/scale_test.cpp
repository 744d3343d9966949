// Many ranks, huge arrays and long waits.
#include <algorithm>
#include <ctime>
#include <numeric>
#include <thread>

#include "os/environment.h"
#include "os/fd.h"
#include "os/text.h"
#include "support/ranks.h"

namespace shoal::test {
namespace {

using testing::Each;

TEST(Scale, every_operation_works_on_257_ranks) {
  constexpr int ranks = 257;
  run_ranks({.ranks = ranks}, [](const Group& world) {
    const int me = world.rank();
    constexpr int rank_sum = ranks * (ranks - 1) / 2;
    for (const std::size_t count : {1, 300000}) {
      Ints x(count, me);
      world.all_reduce(x);
      EXPECT_EQ(std::ranges::count(x, rank_sum), count);
    }
    const auto shared = world.empty<int>(20000);
    std::ranges::fill(shared, me);
    world.all_reduce(shared);
    EXPECT_EQ(std::ranges::count(shared, rank_sum), 20000);

    Ints counting(ranks);
    std::iota(counting.begin(), counting.end(), 0);
    EXPECT_EQ(world.all_gather_object(me), counting);
    Ints mine(ranks);
    world.all_to_all(counting, mine);
    EXPECT_THAT(mine, Each(me));
    Ints one(1);
    world.reduce_scatter(counting, one);
    EXPECT_EQ(one[0], me * ranks);
    EXPECT_EQ(world.split(me / 100).size(), me < 200 ? 100 : 57);

    Ints passed(9000, me);
    if (me > 0) world.recv(passed, me - 1);
    if (me + 1 < ranks) world.send(passed, me + 1);
    EXPECT_THAT(passed, Each(0));
  });
}

TEST(Scale, sums_keep_rank_order_at_every_size_on_two_sockets_of_64_cores) {
  constexpr int ranks = 128;
  constexpr std::size_t period = 251;
  const auto input = [](int rank, std::size_t at) {
    return 1.F / static_cast<float>(1 + ((at + (31 * comm::index(rank))) % period));
  };
  std::vector<float> sums(period);
  for (int rank = 0; rank < ranks; ++rank) {
    for (std::size_t at = 0; at < period; ++at) sums[at] += input(rank, at);
  }
  const auto body = [&](const Group& world) {
    const comm::Channel& channel = comm::GroupAccess::unwrap(world)->channel();
    EXPECT_EQ(channel.neighbourhoods().chains.at(0).size(), 16);
    EXPECT_EQ(channel.neighbourhoods().sockets.size(), 2);
    for (const std::size_t count : {1, 64, 1000, 10'000, 200'001}) {
      std::vector<float> x(count);
      for (std::size_t at = 0; at < count; ++at) x[at] = input(world.rank(), at);
      std::vector<float> last = x;
      world.all_reduce(x);
      world.broadcast(last, ranks - 1);
      for (std::size_t at = 0; at < count; ++at) {
        ASSERT_EQ(x[at], sums[at % period]) << at << " of " << count;
        ASSERT_EQ(last[at], input(ranks - 1, at)) << at << " of " << count;
      }
    }
  };
  alone([&] {
    os::set_variables({{"HWLOC_SYNTHETIC", "package:2 l3:8 core:8 pu:1"}});
    run_ranks({.ranks = ranks}, body);
  });
}

TEST(Scale, a_hundred_thousand_pending_receives_sleep_and_match_in_any_order) {
  run_ranks({.ranks = 2}, [](const Group& group) {
    constexpr int count = 100'000;
    Ints x(count);
    std::vector<Work> receives;
    if (group.rank() == 0) {
      for (int tag = 0; tag < count; ++tag) {
        receives.push_back(group.recv_async(std::span(&x[tag], 1), 1, tag));
      }
      const std::clock_t before = std::clock();
      std::this_thread::sleep_for(std::chrono::milliseconds(500));
      EXPECT_LT(std::clock() - before, CLOCKS_PER_SEC / 8);
    }
    group.barrier();
    for (int tag = count; group.rank() == 1 && tag-- > 0;) group.send(Ints{tag}, 0, tag);
    wait_all(receives);
    for (int tag = 0; group.rank() == 0 && tag < count; ++tag) ASSERT_EQ(x[tag], tag);
  });
}

TEST(Scale, counts_pass_two_to_the_31_and_staging_stays_small) {
  constexpr std::size_t count = (std::size_t{1} << 31U) + 77;
  if (os::available_memory() < 3 * count) GTEST_SKIP() << "needs 6 GiB of memory";
  const auto body = [](const Group& group) {
    std::vector<std::uint8_t> x(count, static_cast<std::uint8_t>(1 + group.rank()));
    x.back() = 10;
    group.all_reduce(x);
    EXPECT_EQ(x.back(), 20);
    EXPECT_TRUE(x[0] == 3 && std::equal(x.begin() + 1, x.end() - 1, x.begin()));
    if (group.rank() == 0) {
      x.back() = 5;
      group.send(x, 1);
    } else {
      group.recv(x);
      EXPECT_EQ(x.back(), 5);
      x.back() = 7;
    }
    group.broadcast(x, 1);
    EXPECT_EQ(x.back(), 7);
    EXPECT_LT(os::integer_after(os::read_file("/proc/self/status").value_or(""), "RssShmem:")
                  .value_or(1 << 30),
              8 * 1024);
    // Packets do not pile up either.
    EXPECT_LT(os::integer_after(os::read_file("/proc/self/status").value_or(""), "VmHWM:")
                  .value_or(1 << 30),
              (count >> 10U) + (128 << 10));
  };
  run_ranks({.ranks = 2}, body);
  run_ranks({.ranks = 2, .spread = Spread::apart}, body);
}

TEST(Scale, a_group_has_under_8_mib_of_shared_memory_per_rank) {
  for (int ranks = 1; ranks <= 256; ++ranks) {
    EXPECT_LT(comm::Segment::file_bytes(ranks) / comm::index(ranks), std::size_t{8} << 20U);
  }
}

TEST(Scale, a_long_wait_sleeps) {
  run_ranks({.ranks = 2}, [](const Group& group) {
    if (group.rank() == 0) std::this_thread::sleep_for(std::chrono::seconds(1));
    const std::clock_t before = std::clock();
    group.barrier();
    EXPECT_LT(std::clock() - before, CLOCKS_PER_SEC / 4);
  });
}

}  // namespace
}  // namespace shoal::test
