#include "env/threads.h"

#include <gtest/gtest.h>

#include <vector>

namespace shoal::test {
namespace {

using os::CpuMask;
using Source = env::ThreadPlan::Source;

CpuMask cpus(std::size_t first, std::size_t count) {
  return ~CpuMask() >> (CpuMask().size() - count) << first;
}

TEST(Threads, cpus_are_split_among_the_ranks_that_may_run_on_them) {
  EXPECT_EQ(env::thread_share(std::vector(3, cpus(0, 128)), 0, {}), 42);
  EXPECT_EQ(env::thread_share(std::vector(6, cpus(0, 6)), 0, {}), 1);
  EXPECT_EQ(env::thread_share(std::vector(7, cpus(0, 49)), 0, {}), 7);
  EXPECT_EQ(env::thread_share(std::vector(8, cpus(0, 2)), 0, {}), 1);
  EXPECT_EQ(env::thread_share(std::vector(4, cpus(0, 128)), 0, 10), 2) << "a quota";
  EXPECT_EQ(env::thread_share(std::vector{cpus(0, 16), cpus(16, 16)}, 1, {}), 16) << "bound";
  const std::vector by_socket{cpus(0, 64), cpus(64, 64), cpus(0, 64)};
  EXPECT_EQ(env::thread_share(by_socket, 0, {}), 32);
  EXPECT_EQ(env::thread_share(by_socket, 1, {}), 64);
}

TEST(Threads, a_single_process_is_left_alone_unless_it_asks) {
  EXPECT_TRUE(env::plan_threads({}, {}, {}).changes.empty());
  EXPECT_EQ(env::plan_threads({{"OMP_NUM_THREADS", "3"}}, {}, {}).threads, 3);
  EXPECT_EQ(env::plan_threads({}, 2, {}).changes.at("BLIS_NUM_THREADS"), "2");
}

TEST(Threads, the_users_values_stay_and_the_rest_follow_them) {
  const auto plan =
      env::plan_threads({{"OMP_NUM_THREADS", "6,2"}, {"NUMBA_NUM_THREADS", "9"}}, {}, 4);
  EXPECT_EQ(plan.source, Source::user);
  EXPECT_EQ(plan.changes.at("MKL_NUM_THREADS"), "6");
  EXPECT_FALSE(plan.changes.contains("OMP_NUM_THREADS") ||
               plan.changes.contains("NUMBA_NUM_THREADS"));
}

TEST(Threads, a_value_that_is_no_count_is_not_followed) {
  for (const char* value : {"0", "-1", "many"}) {
    EXPECT_EQ(env::plan_threads({{"OMP_NUM_THREADS", value}}, {}, 4).threads, 4) << value;
  }
}

TEST(Threads, the_argument_wins_over_variables) {
  EXPECT_EQ(env::plan_threads({{"OMP_NUM_THREADS", "1"}}, 5, 4).changes.at("OMP_NUM_THREADS"), "5");
}

TEST(Threads, what_shoal_set_earlier_is_not_taken_for_the_users_choice) {
  os::Variables inherited = env::plan_threads({}, {}, 8).changes;
  EXPECT_FALSE(env::plan_threads(inherited, {}, 8).changes.contains("OMP_NUM_THREADS"));
  const auto nested = env::plan_threads(inherited, {}, 2);
  EXPECT_EQ(nested.source, Source::share);
  EXPECT_EQ(nested.changes.at("OMP_NUM_THREADS"), "2");
  inherited["OMP_NUM_THREADS"] = "3";
  EXPECT_EQ(env::plan_threads(inherited, {}, 8).changes.at("MKL_NUM_THREADS"), "3");
}

TEST(Threads, a_rank_that_its_launcher_has_bound_does_not_divide_its_cpus_again) {
  EXPECT_EQ(env::guess_share({.usable = 64, .allowed = 64, .of_launcher = 64}, 8), 8);
  EXPECT_EQ(env::guess_share({.usable = 8, .allowed = 8, .of_launcher = 64}, 8), 8);
  EXPECT_EQ(env::guess_share({.usable = 32, .allowed = 32, .of_launcher = 64}, 8), 8);
  EXPECT_EQ(env::guess_share({.usable = 2, .allowed = 2, .of_launcher = 64}, 8), 2);
  EXPECT_EQ(env::guess_share({.usable = 8, .allowed = 8, .of_launcher = 64, .quota = 16}, 8), 2);
}

}  // namespace
}  // namespace shoal::test
