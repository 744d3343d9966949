// What only a group on several nodes has. The other suites run there too.
#include <algorithm>
#include <csignal>
#include <numeric>

#include "comm/subgroups.h"
#include "os/process.h"
#include "os/self.h"
#include "support/ranks.h"
#include "support/trial.h"

namespace shoal::test {
namespace {

using testing::Each;

Group brief_subgroup(const Group& world, const Ints& ranks, double seconds) {
  return comm::GroupAccess::wrap(comm::subgroup(*comm::GroupAccess::unwrap(world), ranks, "brief",
                                                {.timeout = os::Seconds(seconds)}));
}

TEST(Nodes, every_root_reaches_many_nodes_by_tree_and_by_chain) {
  constexpr int ranks = 37;
  const Job job{.ranks = ranks, .spread = Spread::pairs, .tuning = tiny_tuning};
  run_ranks(job, [](const Group& world) {
    const int me = world.rank();
    for (const int root : {0, 7, 20, 36}) {
      for (const std::size_t count : {1, 400, 2000}) {
        Ints x(count, me);
        world.broadcast(x, root);
        EXPECT_THAT(x, Each(root));
        std::ranges::fill(x, me);
        world.reduce(x, root);
        EXPECT_THAT(x, Each(me == root ? ranks * (ranks - 1) / 2 : me));
        world.all_reduce(x, Op::min);
        EXPECT_THAT(x, Each(root == 0 ? 1 : 0));
      }
    }
    Ints counting(ranks);
    std::iota(counting.begin(), counting.end(), 0);
    EXPECT_EQ(world.all_gather_object(me), counting);
    world.all_to_all(counting, counting);
    EXPECT_THAT(counting, Each(me));
    EXPECT_EQ(world.split(me % 3).all_gather_object(me).back(), me % 3 == 0 ? 36 : 33 + (me % 3));
  });
}

TEST(Nodes, small_calls_are_right_on_any_number_of_nodes) {
  for (const int ranks : {5, 6, 9, 14, 17}) {
    run_ranks({.ranks = ranks, .spread = Spread::pairs}, [&](const Group& world) {
      Trial trial(world, 3000, static_cast<std::uint64_t>(ranks));
      for (int call = 0; call < 60; ++call) trial.run_any();
    });
  }
}

// The root's array is sent from where it lies, and does not fit in the sockets.
TEST(Nodes, a_rank_that_wakes_late_never_gets_what_its_peer_wrote_after_giving_up) {
  const Shared<int> sleeper;
  run_ranks({.ranks = 2, .spread = Spread::apart}, [&](const Group& world) {
    const Group brief = brief_subgroup(world, {0, 1}, world.rank() == 0 ? 0.3 : 2);
    Ints x(250'000, world.rank());
    if (world.rank() == 1) {
      *sleeper = os::process_id();
      kill(os::process_id(), SIGSTOP);
      EXPECT_THROW(brief.broadcast(x, 0), Error);
      EXPECT_EQ(std::ranges::count(x, -1), 0);
      return;
    }
    wait_for([&] { return *sleeper != 0 && !os::is_active(*sleeper); });
    EXPECT_THROW(brief.broadcast(x, 0), TimeoutError);
    std::ranges::fill(x, -1);
    kill(*sleeper, SIGCONT);
  });
}

TEST(Nodes, one_odd_node_among_many_breaks_the_call_on_all) {
  run_ranks({.ranks = 13, .spread = Spread::apart}, [](const Group& world) {
    Ints x(world.rank() == 5 ? 3 : 4);
    EXPECT_THAT([&] { world.broadcast(x, 0); }, throws<MismatchError>("rank 5", "int32[3]"));
  });
}

TEST(Nodes, a_mismatch_does_not_spoil_the_call_before_it) {
  for (int trial = 0; trial < 12; ++trial) {
    run_ranks({.ranks = 13, .spread = Spread::pairs}, [](const Group& world) {
      Ints x(100000, world.rank());
      world.broadcast(x, 4);
      EXPECT_THAT(x, Each(4));
      x.resize(world.rank() == 5 ? 3 : 4);
      EXPECT_THAT([&] { world.broadcast(x, 0); }, throws<MismatchError>("call 2"));
    });
  }
}

TEST(Nodes, members_that_list_each_other_in_different_orders_do_not_form_a_group) {
  run_ranks({.ranks = 2, .spread = Spread::apart}, [](const Group& world) {
    EXPECT_THROW(brief_subgroup(world, {world.rank(), 1 - world.rank()}, 0.1), Error);
    world.barrier();
  });
}

TEST(Nodes, a_group_that_failed_to_form_can_be_tried_again) {
  run_ranks({.ranks = 4, .spread = Spread::dealt}, [](const Group& world) {
    // Ranks 0 and 1 are the hosts, and come only after their guests have given up.
    for (const bool hosts : {false, true}) {
      if ((world.rank() < 2) == hosts) {
        EXPECT_THROW(brief_subgroup(world, {0, 1, 2, 3}, 0.1), Error);
      }
      world.barrier();
    }
    Ints x{0, 1, 2, 3};
    brief_subgroup(world, {0, 1, 2, 3}, 100).all_to_all(x, x);
    EXPECT_THAT(x, Each(world.rank()));
  });
}

}  // namespace
}  // namespace shoal::test
