#include <thread>

#include "comm/deadlock/wait_graph.h"
#include "support/ranks.h"

namespace shoal::test {
namespace {

using comm::Wait;
using comm::WaitReports;

Wait for_all_of(const Ints& pids) { return {.text = "all", .pids = pids}; }
Wait for_one_of(const Ints& pids) { return {.text = "any", .pids = pids, .for_any = true}; }
Wait to_join(const Ints& pids) { return {.text = "join", .pids = pids, .joining = 5}; }

using Graph = std::map<int, std::vector<Wait>>;

// The reports take the way through their encoding.
WaitReports cycle_through_1(const Graph& graph) {
  const auto read = [&](int pid) {
    if (!graph.contains(pid)) return comm::WaitReport::decode("");
    return comm::WaitReport::decode(comm::WaitReport{.waits = graph.at(pid)}.encode());
  };
  return comm::find_cycle(1, comm::gather_reports(1, read));
}

TEST(WaitGraph, a_cycle_holds_only_those_that_nobody_outside_can_release) {
  const std::vector<std::pair<Graph, Ints>> table{
      {{{1, {for_all_of({2})}}}, {}},
      {{{1, {for_one_of({1})}}}, {1}},
      {{{1, {for_all_of({2, 3})}}, {2, {for_one_of({1})}}}, {1, 2}},
      {{{1, {for_one_of({2, 3})}}, {2, {for_one_of({1})}}}, {}},
      {{{1, {for_one_of({2, 3})}}, {2, {for_one_of({1})}}, {3, {for_all_of({2})}}}, {1, 2, 3}},
      // A second wait of 2 can end, and 2 may then go on to release 1.
      {{{1, {for_all_of({2})}}, {2, {for_all_of({1}), for_all_of({3})}}}, {}},
      {{{1, {for_all_of({2})}}, {2, {}}}, {}},
      // The errors of 2 and 3 may yet release 1, or 1 and 4.
      {{{1, {for_all_of({2})}}, {2, {for_all_of({3})}}, {3, {for_all_of({2})}}}, {}},
      {{{1, {for_one_of({2, 4})}},
        {2, {for_all_of({3})}},
        {3, {for_all_of({2})}},
        {4, {for_all_of({1})}}},
       {}},
      {{{1, {to_join({2, 3})}}, {2, {to_join({1, 3})}}}, {}},
      {{{1, {to_join({2, 3})}}, {2, {to_join({1, 3})}}, {3, {for_all_of({1})}}}, {1, 3}},
  };
  for (std::size_t row = 0; row < table.size(); ++row) {
    Ints pids;
    for (const auto& entry : cycle_through_1(table[row].first)) pids.push_back(entry.first);
    EXPECT_EQ(pids, table[row].second) << "row " << row;
  }
}

TEST(WaitGraph, a_cycle_is_confirmed_only_when_all_have_looked_again_and_nothing_has_changed) {
  WaitReports cycle = cycle_through_1({{1, {for_all_of({2})}}, {2, {for_all_of({1})}}});
  comm::CycleWatch watch;
  const auto rounds_until_confirmed = [&](bool second_looks) {
    int rounds = 1;
    for (; rounds < 10 && !watch.confirms(cycle); ++rounds) {
      ++cycle[1].round;
      cycle[2].round += second_looks ? 1 : 0;
    }
    return rounds;
  };
  EXPECT_EQ(rounds_until_confirmed(false), 10);
  ++cycle[2].epoch;
  EXPECT_EQ(rounds_until_confirmed(true), 4);
  cycle[1].threads = comm::WaitReport::Threads::all_wait;
  EXPECT_EQ(rounds_until_confirmed(true), 4);
}

constexpr std::size_t unbuffered = 2000;

// Several times as long as it takes to find a deadlock.
void be_late() { std::this_thread::sleep_for(std::chrono::seconds(3)); }

TEST(Deadlocks, a_ring_of_sends_is_an_error_that_lists_every_wait) {
  run_ranks({.ranks = 3}, [](const Group& group) {
    EXPECT_THAT([&] { group.send(Ints(unbuffered), (group.rank() + 1) % 3); },
                throws<MismatchError>("deadlock", "waits for rank 0 in send to rank 0",
                                      "waits for rank 1 in send to rank 1",
                                      "waits for rank 2 in send to rank 2", "4 KiB"));
  });
}

TEST(Deadlocks, every_rank_of_a_ring_of_groups_is_told_and_one_that_waits_for_them_is_spared) {
  run_ranks({.ranks = 4}, [](const Group& world) {
    std::vector<std::optional<Group>> pairs;
    for (int left_out = 0; left_out < 3; ++left_out) {
      const bool is_in = world.rank() != left_out && world.rank() != 3;
      pairs.push_back(world.split(is_in ? std::optional<std::int64_t>(left_out) : std::nullopt));
    }
    if (world.rank() < 3) {
      const Group pair = pairs[comm::index((world.rank() + 1) % 3)].value_or(world);
      EXPECT_THAT([&] { world.rank() == 0 ? pair.barrier_async().wait() : pair.barrier(); },
                  throws<MismatchError>("deadlock", "barrier, call 1 on group \"world/0\"",
                                        "\"world/1\"", "\"world/2\""));
    }
    world.barrier();
  });
}

TEST(Deadlocks, a_receive_from_any_rank_is_stuck_only_once_all_ranks_are) {
  const Shared<bool> last_has_begun;
  run_ranks({.ranks = 3}, [&](const Group& group) {
    Ints x(1);
    if (group.rank() == 2) {
      be_late();
      *last_has_begun = true;
    }
    EXPECT_THAT([&] { group.recv_async(x).wait(); }, throws<MismatchError>("any of ranks 0, 1"));
    EXPECT_TRUE(last_has_begun->load());
  });
}

TEST(Deadlocks, ranks_of_one_node_are_found_in_a_group_that_spans_nodes) {
  const Shared<int> told;
  run_ranks({.ranks = 3, .spread = Spread::pairs}, [&](const Group& group) {
    Ints x(1);
    if (group.rank() < 2) {
      EXPECT_THAT([&] { group.rank() == 0 ? group.barrier() : void(group.recv(x, 0)); },
                  throws<MismatchError>("deadlock", "in barrier", "in recv from rank 0"));
      ++*told;
    }
    wait_for([&] { return told->load() == 2; });
  });
}

TEST(Deadlocks, a_call_that_is_queued_behind_a_blocking_one_hides_nothing) {
  run_ranks({.ranks = 2}, [](const Group& world) {
    const Group side = world.split(0);
    Work queued;
    std::jthread other([&] {
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
      if (world.rank() == 0) queued = world.barrier_async();
    });
    EXPECT_THAT([&] { (world.rank() == 0 ? world : side).barrier(); },
                throws<MismatchError>("deadlock"));
    other.join();
    if (world.rank() == 0) {
      EXPECT_THAT([&] { queued.wait(); }, throws<MismatchError>("deadlock"));
    }
  });
}

TEST(Deadlocks, a_late_thread_may_still_end_the_wait) {
  run_ranks({.ranks = 2}, [&](const Group& group) {
    Ints x(1);
    std::jthread late;
    if (group.rank() == 1) {
      late = std::jthread([&] {
        be_late();
        group.send(Ints{5}, 0);
      });
    }
    group.recv(x, 1 - group.rank());
    if (group.rank() == 0) group.send(x, 1);
    EXPECT_EQ(x[0], 5);
  });
}

TEST(Deadlocks, a_background_call_that_waits_for_a_late_rank_may_still_end_the_wait) {
  run_ranks({.ranks = 3}, [](const Group& world) {
    const Group side = world.split(0);
    Ints x(1);
    if (world.rank() == 2) be_late();
    const Work first = side.barrier_async();
    if (world.rank() == 0) {
      const Work second = side.barrier_async();
      world.recv(x, 1);
      return;
    }
    side.barrier();
    if (world.rank() == 1) world.send(x, 0);
  });
}

}  // namespace
}  // namespace shoal::test
