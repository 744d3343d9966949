#include <fmt/format.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <functional>
#include <thread>

#include "support/ranks.h"

namespace shoal::test {
namespace {

ON_EVERY_SPREAD(Failures);

using Action = std::function<void(const Group&)>;
using Floats = std::vector<float>;
using std::chrono::milliseconds;

Action all_reduce(std::size_t count, Op op = Op::sum) {
  return [=](const Group& group) {
    Floats x(count);
    group.all_reduce(x, op);
  };
}

Action broadcast(std::size_t count, int root) {
  return [=](const Group& group) {
    Floats x(count);
    group.broadcast(x, root);
  };
}

// Rank 2 does `odd` where the others do `usual`.
void expect_mismatch(const Action& usual, const Action& odd, const std::string& message,
                     bool root_may_go_on = false) {
  run_ranks({.ranks = 4, .spread = Failures::GetParam()}, [&](const Group& group) {
    const auto call = [&] {
      (group.rank() == 2 ? odd : usual)(group);
      if (group.rank() % 2 == 0 && root_may_go_on) group.barrier();
    };
    EXPECT_THAT(call, throws<MismatchError>(message));
    EXPECT_THAT([&] { group.barrier(); }, throws<MismatchError>(message));
    EXPECT_THAT([&] { group.send(Floats(1), 0); }, throws<MismatchError>(message));
  });
}

TEST_P(Failures, differing_calls_are_named_on_every_rank_and_break_the_group) {
  if (GetParam() == Spread::one_node) {
    expect_mismatch(
        all_reduce(1024), all_reduce(1000),
        "call 1 on group \"world\": rank 2 called all_reduce(float32[1000], op=sum), but "
        "rank 0 called all_reduce(float32[1024], op=sum)");
  }
  expect_mismatch(all_reduce(1024), all_reduce(1000),
                  "rank 2 called all_reduce(float32[1000], op=sum)");
  expect_mismatch(all_reduce(1), all_reduce(1000000), "float32[1000000]");
  expect_mismatch(all_reduce(0), all_reduce(0, Op::max), "op=max");
  expect_mismatch(broadcast(4, 0), broadcast(4, 2), "root=2", true);
  expect_mismatch(broadcast(4, 0), all_reduce(4), "called broadcast(float32[4], root=0)", true);
  expect_mismatch(&Group::barrier, [](const Group& group) { return group.split(0); }, "split()");
  expect_mismatch([](const Group& group) { return group.empty<int>(5); },
                  [](const Group& group) { return group.empty<float>(5); }, "empty(float32[5])");
  expect_mismatch([](const Group& group) { return group.broadcast_object(7); },
                  [](const Group& group) { return group.broadcast_object(0.F); },
                  "types or shapes differ");
}

TEST_P(Failures, uneven_counts_must_agree) {
  const auto gather_with = [](std::size_t first) {
    return [=](const Group& group) {
      const std::array<std::size_t, 4> counts{first, 2 - first, 1, 1};
      Floats out(4);
      group.all_gather(Floats(counts.at(group.rank())), out, counts);
    };
  };
  expect_mismatch(gather_with(1), gather_with(0), "counts=[0, 2, 1, 1]");

  const auto exchange_expecting = [](std::size_t from_last) {
    return [=](const Group& group) {
      Floats out(3 + from_last);
      group.all_to_all(Floats(4), out, std::array<std::size_t, 4>{1, 1, 1, 1},
                       std::array<std::size_t, 4>{1, 1, 1, from_last});
    };
  };
  expect_mismatch(exchange_expecting(1), exchange_expecting(5),
                  "rank 3 sends float32[1] to rank 2, which expects float32[5]");
  expect_mismatch(exchange_expecting(1), exchange_expecting(0),
                  "rank 3 sends float32[1] to rank 2, which expects float32[0]");
}

auto names_rank(int rank, const std::string& how) {
  return testing::Throws<PeerError>(
      testing::AllOf(testing::Property(&PeerError::rank, rank),
                     testing::Property(&PeerError::what, testing::HasSubstr(how))));
}

// All ranks repeat `action` until rank 1 is killed in the middle of it.
void expect_prompt_news_of_a_death(const Action& action) {
  const Shared<os::Clock::time_point> death;
  run_ranks({.ranks = 3, .spread = Failures::GetParam(), .doomed = {1}}, [&](const Group& group) {
    if (group.rank() == 1) {
      std::thread([&] {
        std::this_thread::sleep_for(milliseconds(150));
        *death = os::Clock::now();
        kill(getpid(), SIGKILL);
      }).detach();
    }
    const auto repeat = [&] {
      for (;;) action(group);
    };
    EXPECT_THAT(repeat, names_rank(1, "rank 1 ("));
    // Loose, for loaded machines. The benchmark measures the real figure.
    EXPECT_LT(os::Clock::now() - death->load(), std::chrono::seconds(3));
  });
}

TEST_P(Failures, killed_rank_is_named_by_every_survivor) {
  expect_prompt_news_of_a_death(&Group::barrier);
  expect_prompt_news_of_a_death(all_reduce(20000000));
  expect_prompt_news_of_a_death(broadcast(20000000, 0));
  expect_prompt_news_of_a_death([](const Group& group) { group.barrier_async().wait(); });
  expect_prompt_news_of_a_death([](const Group& group) { return group.split(0); });
  expect_prompt_news_of_a_death([](const Group& group) { return group.share(Floats(100000), 1); });
  expect_prompt_news_of_a_death([](const Group& group) {
    const auto x = group.empty<float>(4000000);
    group.all_reduce(x);
  });
  expect_prompt_news_of_a_death([](const Group& group) {
    Floats in(3000000);
    const auto received = group.recv_async(in, (group.rank() + 2) % 3);
    group.send(Floats(in.size()), (group.rank() + 1) % 3);
    received.wait();
  });
}

TEST(FailuresOnANode, a_death_is_seen_when_descriptors_are_too_scarce_for_pidfds) {
  const std::string key = unique_key();
  const auto body = [&](int rank) {
    const rlimit few{64, 64};
    setrlimit(RLIMIT_NOFILE, &few);
    std::vector<os::Pipe> hoard(24);
    std::ranges::generate(hoard, os::make_pipe);
    const auto group = comm::GroupAccess::wrap(comm::join({.key = key, .rank = rank, .size = 2}));
    if (rank == 1) kill(getpid(), SIGKILL);
    EXPECT_THAT([&] { group.barrier(); }, names_rank(1, "killed by SIGKILL"));
  };
  run_processes(2, body, {1});
}

TEST(FailuresOnANode, large_transfers_go_on_where_the_kernel_refuses_to_copy) {
  run_ranks({.ranks = 2, .tuning = tiny_tuning}, [](const Group& group) {
    // As a container's profile does.
    std::array<sock_filter, 4> steps{{
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    }};
    const sock_fprog filter{steps.size(), steps.data()};
    if (group.rank() == 1) {
      ASSERT_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
      ASSERT_EQ(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter), 0);
    }
    const int other = 1 - group.rank();
    for (int turn = 0; turn < 10; ++turn) {
      Ints x(100'000, turn + group.rank());
      group.sendrecv(Ints(x), other, x, other);
      EXPECT_EQ(std::ranges::count(x, turn + other), x.size());
      Ints both(600);
      group.all_gather(Ints(300, turn), both);
      EXPECT_THAT(both, testing::Each(turn));
    }
    EXPECT_EQ(comm::GroupAccess::unwrap(group)->channel().tuning().pull_from, comm::never);
  });
}

TEST(FailuresOnANode, a_dead_sender_is_named_while_its_receiver_makes_only_short_calls) {
  run_ranks({.ranks = 2, .doomed = {1}}, [](const Group& group) {
    if (group.rank() == 1) kill(getpid(), SIGKILL);
    const auto converse = [&] {
      Ints x(1);
      Ints y(1);
      const auto received = group.recv_async(x, 1);
      while (!received.done()) group.sendrecv(y, 0, y, 0, 1);
      received.wait();
    };
    EXPECT_THAT(converse, names_rank(1, "killed by SIGKILL"));
  });
}

TEST(FailuresOnANode, a_rank_killed_while_waiting_is_named_although_another_is_still_late) {
  const Shared<bool> named;
  run_ranks({.ranks = 3, .doomed = {1}}, [&](const Group& group) {
    if (group.rank() == 2) wait_for([&] { return named->load(); });
    if (group.rank() == 1) {
      const Work waiting = group.barrier_async();
      std::this_thread::sleep_for(milliseconds(50));
      kill(getpid(), SIGKILL);
    }
    EXPECT_THAT([&] { group.barrier(); }, names_rank(1, "killed by SIGKILL"));
    *named = true;
  });
}

TEST_P(Failures, a_rank_that_exits_before_the_call_is_named) {
  const Action receive = [](const Group& group) {
    Floats x(1);
    group.recv(x);
  };
  for (const Action& action : {all_reduce(1), receive}) {
    run_ranks({.ranks = 2}, [&](const Group& group) {
      if (group.rank() == 1) _exit(0);
      EXPECT_THAT([&] { action(group); }, names_rank(1, "rank 1"));
    });
  }
}

TEST_P(Failures, a_rank_that_did_its_part_and_exited_is_no_failure) {
  run_ranks({.ranks = 3}, [](const Group& group) {
    Floats x(1, 5);
    if (group.rank() == 1) {
      group.send(x, 0);
      _exit(0);
    }
    if (group.rank() == 2) {
      std::this_thread::sleep_for(milliseconds(200));  // Rank 0 looks at its peers meanwhile.
      return group.send(x, 0, 1);
    }
    EXPECT_EQ(group.recv(x, any_source, 1), 2);
    EXPECT_EQ(group.recv(x, 1), 1);
  });
}

TEST_P(Failures, a_rank_that_drops_its_group_and_lives_on_is_named) {
  run_ranks({.ranks = 2}, [](const Group& world) {
    if (const Group part = world.split(0); world.rank() == 0) {
      EXPECT_THAT([&] { part.barrier(); }, names_rank(1, "left the group"));
    }
    world.barrier();
  });
}

TEST_P(Failures, an_exception_does_not_wait_for_unfinished_work) {
  const Shared<bool> unwound;
  run_ranks({.ranks = 2}, [&](const Group& group) {
    if (group.rank() == 1) return wait_for([&] { return unwound->load(); });
    const auto fail = [&] {
      Floats x(1);
      const auto received = group.recv_async(x);
      const Work waiting = group.barrier_async();
      throw std::logic_error("the program's own");
    };
    EXPECT_THROW(fail(), std::logic_error);
    EXPECT_THAT([&] { group.barrier(); }, throws<Error>("has left group"));
    *unwound = true;
  });
}

TEST_P(Failures, a_rank_that_never_calls_is_named_in_a_warning_and_at_the_deadline) {
  const comm::Timeouts timeouts{.timeout = os::Seconds(2), .warn_after = os::Seconds(1)};
  const Shared<bool> timed_out;
  const Shared<int> warnings;
  run_ranks({.ranks = 3, .timeouts = timeouts}, [&](const Group& group) {
    if (group.rank() == 1) wait_for([&] { return timed_out->load(); });
    testing::internal::CaptureStderr();
    const auto meet_twice = [&] {  // On another node, the news may come after the first.
      group.barrier();
      group.barrier();
    };
    EXPECT_THAT(meet_twice, throws<TimeoutError>("after 2 s waiting for rank 1."));
    *timed_out = true;
    const std::string printed = testing::internal::GetCapturedStderr();
    if (printed.find("still waiting for rank 1") != std::string::npos) ++*warnings;
  });
  EXPECT_EQ(warnings->load(), 1);
}

TEST(FailuresAcrossNodes, receives_that_wait_for_each_other_time_out) {
  run_ranks({.ranks = 2, .spread = Spread::apart, .timeouts = {.timeout = os::Seconds(3)}},
            [](const Group& group) {
              Floats x(1);
              EXPECT_THAT([&] { group.recv(x, 1 - group.rank(), 4); },
                          throws<TimeoutError>("recv from rank", "tag 4"));
            });
}

TEST(FailuresOnANode, a_slow_rank_neither_uses_nor_writes_an_array_that_its_owner_has_taken_back) {
  const Shared<bool> taken_back;
  const Job job{
      .ranks = 2, .timeouts = {.timeout = os::Seconds(3)}, .tuning = comm::choose_tuning({2})};
  run_ranks(job, [&](const Group& group) {
    const auto x = group.empty<float>(2000001);
    const Group side = group.split(0);
    std::ranges::fill(x, 1.F);
    if (group.rank() == 1) {
      // Stalls in the middle of the call, at the first touch of a page that it has to reduce.
      static const auto* released = &taken_back;
      static float* page = &x[std::size_t{1} << 20U];
      mprotect(page, 1, PROT_NONE);
      std::signal(SIGSEGV, [](int /*signal*/) {
        while (!(*released)->load()) sched_yield();
        mprotect(page, 1, PROT_READ | PROT_WRITE);
      });
    }
    const std::span<float> part = std::span(x).subspan(1, x.size() - 2);
    EXPECT_THAT([&] { group.all_reduce(part); }, throws<TimeoutError>("rank 1"));
    EXPECT_EQ(std::ranges::count(part, 0.F), 0) << "its contents were lost";
    EXPECT_EQ(x[0] + x[x.size() - 1], 2.F);
    std::ranges::fill(x, -7.F);
    *taken_back = true;
    side.barrier();
    EXPECT_EQ(std::ranges::count(x, -7.F), x.size()) << "the slow rank has written to it";
    side.all_reduce(x);
    EXPECT_EQ(std::ranges::count(x, -14.F), x.size());
  });
}

void all_reduce_shaped(const Group& group, const std::vector<std::int64_t>& shape) {
  Floats x(6, 1);
  comm::Call call(comm::Operation::all_reduce, {}, Buffer(x));
  call.shape = comm::Shape(shape);
  comm::GroupAccess::unwrap(group)->run(call);
  EXPECT_EQ(x, Floats(6, static_cast<float>(group.size())));
}

TEST_P(Failures, flat_arrays_match_any_shape_but_do_not_hide_two_that_differ) {
  run_ranks({.ranks = 5}, [](const Group& world) {
    using Extents = std::vector<std::int64_t>;
    for (const auto& [one, other] : {std::pair(1, 3), {3, 4}, {4, 0}, {2, 3}}) {
      const Group group = world.split(0);
      Extents shape = group.rank() == one ? Extents{2, 3} : Extents{6};
      all_reduce_shaped(group, shape);
      if (group.rank() == other) shape = {3, 2};
      EXPECT_THAT(
          [&] { all_reduce_shaped(group, shape); },
          throws<MismatchError>(fmt::format("rank {} called all_reduce(float32[2, 3]", one),
                                fmt::format("rank {} called all_reduce(float32[3, 2]", other)));
    }
  });
}

TEST(Shapes, are_told_apart_and_spelt_out) {
  const auto spelt = [](const std::vector<std::int64_t>& extents) {
    return comm::describe_array(DType::int8, 5, comm::Shape(extents));
  };
  EXPECT_EQ(spelt({}), "int8[5]");
  EXPECT_EQ(spelt({0, 0}), "int8[0, 0]");
  EXPECT_EQ(spelt({7, 8, 1, 65536}), "int8[7, 8, 1, 65536]");
  std::vector<std::int64_t> many(20, 1);
  EXPECT_EQ(spelt(many), "int8[5 in several axes]");
  const comm::Shape ones(many);
  many.back() = 5;
  EXPECT_FALSE(ones.matches(comm::Shape(many)));
}

TEST(Signatures, the_bytes_of_an_uneven_call_are_those_of_all_its_counts) {
  Floats out(5);
  comm::Call call(comm::Operation::all_gather, ConstBuffer(std::span(out).first(2)), Buffer(out));
  call.out_counts = {2, 3};
  EXPECT_EQ(comm::bytes_of(comm::check(call, 0, 2)), 20);
}

TEST_P(Failures, two_threads_in_collectives_at_once_break_the_group) {
  for (const bool behind_queued_work : {false, true}) {
    const Shared<bool> has_joined;
    const Shared<bool> refused;
    run_ranks({.ranks = 2}, [&](const Group& group) {
      const auto is_refused = throws<MismatchError>("two threads of rank 0");
      if (group.rank() == 1) {
        *has_joined = true;
        wait_for([&] { return refused->load(); });
        EXPECT_THAT(
            [&] {
              for (;;) group.barrier();
            },
            is_refused);
        return;
      }
      wait_for([&] { return has_joined->load(); });
      const Work queued = behind_queued_work ? group.barrier_async() : Work();
      const auto call = [&] { EXPECT_THAT([&] { group.barrier(); }, is_refused); };
      const std::jthread other(call);
      call();
      EXPECT_EQ(behind_queued_work, testing::Value([&] { queued.wait(); }, is_refused));
      *refused = true;
    });
  }
}

TEST_P(Failures, a_forked_child_cannot_use_or_harm_the_group) {
  run_ranks({.ranks = 2}, [](const Group& world) {
    std::optional<Group> group = world.split(0);
    group->barrier_async().wait();
    run_processes(1, [&](int /*index*/) {
      EXPECT_THAT([&] { group->barrier(); }, throws<Error>("forked child"));
      EXPECT_THAT([&] { group->send(Floats(1), 0); }, throws<Error>("forked child"));
      group.reset();
    });
    EXPECT_THAT(group->all_gather_object(world.rank()), testing::ElementsAre(0, 1));
  });
}

}  // namespace
}  // namespace shoal::test
