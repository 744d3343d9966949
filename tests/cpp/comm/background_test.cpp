// Which thread moves a background call, and the root of a broadcast that goes on.
#include <algorithm>
#include <thread>

#include "support/ranks.h"

namespace shoal::test {
namespace {

using testing::Each;

// Submits an all_reduce, and notes the last thread to have worked on it.
std::unique_ptr<comm::Pending> submit_watched(const Group& group, Ints& x,
                                              std::thread::id& worker) {
  const comm::Call call(comm::Operation::all_reduce, {}, Buffer(x));
  const auto body = [call, &worker](comm::Collectives& collectives) {
    worker = std::this_thread::get_id();
    execute(collectives, call);
  };
  return comm::GroupAccess::unwrap(group)->submit(check(call, group.rank(), group.size()), body,
                                                  comm::Communicator::Start::early);
}

TEST(Background, a_caller_that_waits_at_once_runs_the_call_itself) {
  for (const std::size_t count : {2, 20'000}) {
    const Shared<int> started;
    run_ranks({.ranks = 2}, [&](const Group& group) {
      // On a busy machine, a caller may stay away for long enough without meaning to.
      bool ran_here = false;
      for (int turn = 1; turn <= 200 && !ran_here; ++turn) {
        Ints x(count, 1);
        std::thread::id worker;
        if (group.rank() == 0) wait_for([&] { return *started == turn; });
        const auto call = submit_watched(group, x, worker);
        if (group.rank() == 1) *started = turn;
        call->wait();
        EXPECT_THAT(x, Each(2));
        ran_here = group.broadcast(worker == std::this_thread::get_id());
      }
      EXPECT_TRUE(ran_here);
    });
  }
}

// Rank 0 starts its half, and does not touch shoal until rank 1 has finished.
void expect_progress_without_the_caller(const std::function<Work(const Group&, Ints&)>& start,
                                        int expected) {
  for (const std::size_t count : {1, 3000, 40'000, 1'000'000}) {
    const Shared<bool> has_finished;
    run_ranks({.ranks = 2}, [&](const Group& group) {
      Ints x(count, group.rank() + 1);
      const Work work = start(group, x);
      if (group.rank() == 0) wait_for([&] { return has_finished->load(); });
      work.wait();
      *has_finished = true;
      EXPECT_EQ(std::ranges::count(x, expected), count);
    });
  }
}

TEST(Background, a_call_goes_on_while_its_caller_stays_away) {
  expect_progress_without_the_caller([](auto& group, Ints& x) { return group.all_reduce_async(x); },
                                     3);
  for (const int sender : {0, 1}) {
    expect_progress_without_the_caller(
        [=](const Group& group, Ints& x) -> Work {
          return group.rank() == sender ? group.send_async(x, 1 - sender) : group.recv_async(x);
        },
        sender + 1);
  }
}

TEST(Background, calls_in_two_groups_may_be_waited_for_in_opposite_orders) {
  run_ranks({.ranks = 2}, [](const Group& world) {
    const Group other = world.split(0);
    for (const std::size_t count : {1, 30'000, 500'000}) {
      Ints x(count, 1);
      Ints y(count, 2);
      const std::array works{world.all_reduce_async(x), other.all_reduce_async(y)};
      works.at(world.rank()).wait();
      wait_all(works);
      EXPECT_EQ(std::ranges::count(x, 2) + std::ranges::count(y, 4), 2 * count);
    }
  });
}

TEST(SmallBroadcasts, a_root_that_has_gone_on_leaves_its_data_for_late_ranks) {
  for (const int ranks : {2, 5}) {
    const Shared<int> sent;
    run_ranks({.ranks = ranks, .tuning = tiny_tuning}, [&](const Group& group) {
      if (group.rank() != 1) wait_for([&] { return *sent >= 2; });
      for (int turn = 0; turn < 300; ++turn) {
        const int root = (1 + (turn / 7)) % ranks;
        Ints x(turn % 24, group.rank() == root ? turn : -1);
        group.broadcast(x, root);
        if (group.rank() == root) ++*sent;
        ASSERT_THAT(x, Each(turn));
      }
    });
  }
}

TEST(SmallBroadcasts, a_mismatch_reaches_no_array_and_the_root_hears_of_it_later) {
  for (const int ranks : {2, 5}) {
    const Shared<bool> has_gone_on;
    run_ranks({.ranks = ranks, .tuning = tiny_tuning}, [&](const Group& group) {
      const auto is_named = throws<MismatchError>("call 1", "int32[4]", "int32[3]");
      Ints x(group.rank() == 1 ? 4 : 3, group.rank());
      if (group.rank() == 0) {
        group.broadcast(x);
        *has_gone_on = true;
      } else {
        wait_for([&] { return has_gone_on->load(); });
        EXPECT_THAT([&] { group.broadcast(x); }, is_named);
      }
      EXPECT_THAT(x, Each(group.rank()));
      EXPECT_THAT([&] { group.barrier(); }, is_named);
    });
  }
}

TEST(SmallBroadcasts, of_ranks_that_each_take_themselves_for_the_root_only_one_goes_on) {
  const Shared<int> gone_on;
  run_ranks({.ranks = 3}, [&](const Group& group) {
    const auto call = [&] {
      Ints x(1);
      group.broadcast(x, group.rank());
      ++*gone_on;
      group.barrier();
    };
    EXPECT_THAT(call, throws<MismatchError>("root=0", "root=1"));
  });
  EXPECT_EQ(*gone_on, 1);
}

}  // namespace
}  // namespace shoal::test
