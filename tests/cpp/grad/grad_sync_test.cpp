#include <algorithm>
#include <csignal>
#include <cstring>
#include <numeric>
#include <random>
#include <thread>

#include "grad/engine.h"
#include "support/ranks.h"
#include "support/serial.h"

namespace shoal::test {
namespace {

ON_EVERY_SPREAD(Gradients);

using namespace std::chrono_literals;
using Floats = std::vector<std::vector<float>>;

std::vector<grad::Parameter> mixed_parameters() {
  const std::array dtypes{DType::float32, DType::float32, DType::bfloat16, DType::complex128};
  const std::array<std::uint64_t, 7> counts{3, 1000, 0, 40'000, 1, 77, 5000};
  std::vector<grad::Parameter> params;
  for (std::size_t index = 0; index < 70; ++index) {
    params.push_back({dtypes.at(index % 4), {counts.at(index % 7) / (index < 10 ? 1 : 10)}});
  }
  return params;
}

// Ranks mark in orders of their own, with pauses, and wait for single gradients on the way.
void run_disorderly_step(grad::Engine& sync, const Group& group, std::uint64_t step) {
  const auto input = [&](std::size_t index, int rank) {
    const Buffer buffer = sync.gradient(index);
    return random_elements(buffer.dtype, buffer.count,
                           (step << 20U) + (index << 8U) + comm::index(rank));
  };
  const auto expect_mean = [&](std::size_t index) {
    std::vector<Bytes> inputs;
    for (int rank = 0; rank < group.size(); ++rank) inputs.push_back(input(index, rank));
    const Buffer buffer = sync.gradient(index);
    const Bytes mean = serial_reduce(buffer.dtype, Op::avg, inputs, rank_map_of(group));
    EXPECT_TRUE(std::equal(mean.begin(), mean.end(), static_cast<std::byte*>(buffer.data)))
        << "gradient " << index << " in step " << step;
  };
  std::mt19937_64 common(step);
  std::mt19937_64 own((step << 8U) + comm::index(group.rank()));
  std::vector<std::size_t> indices(sync.size());
  std::iota(indices.begin(), indices.end(), 0);
  std::ranges::shuffle(indices, common);
  const std::size_t cut = 1 + (common() % (indices.size() - 1));
  for (const auto part : {std::span(indices).first(cut), std::span(indices).subspan(cut)}) {
    std::ranges::shuffle(part, own);
    for (const std::size_t index : part) {
      std::ranges::copy(input(index, group.rank()),
                        static_cast<std::byte*>(sync.gradient(index).data));
      sync.ready(index);
      if (own() % 16 == 0) std::this_thread::sleep_for(1us * (own() % 1500));
    }
    for (const std::size_t index : part.first(std::min(own() % 3, part.size()))) {
      sync.wait(index);
      expect_mean(index);
    }
  }
  sync.end_step();
  for (const std::size_t index : indices) expect_mean(index);
}

TEST_P(Gradients, delays_and_orders_never_deadlock_or_change_a_bit) {
  for (const int ranks : {1, 2, 3}) {
    run_ranks({.ranks = ranks}, [](const Group& group) {
      for (const GradOptions& options :
           {GradOptions{}, GradOptions{1, GradOrder::backward}, GradOptions{20'000}}) {
        const auto sync =
            grad::Engine::create(*comm::GroupAccess::unwrap(group), mixed_parameters(), options);
        for (std::uint64_t step = 0; step < 15; ++step) run_disorderly_step(*sync, group, step);
      }
    });
  }
}

TEST_P(Gradients, a_full_bucket_is_reduced_while_the_callers_do_other_things) {
  run_ranks({.ranks = 3}, [](const Group& group) {
    const GradSync sync(Floats(2, std::vector<float>(16)), group, {.bucket_bytes = 64});
    sync.grad<float>(1)[15] = static_cast<float>(group.rank() == 0 ? 6 : 0);
    sync.ready(1);
    wait_for([&] { return std::atomic_ref(sync.grad<float>(1)[15]).load() == 2; });
    group.barrier();
    sync.ready(0);
    sync.wait();
    const GradStats stats = sync.stats();
    EXPECT_THAT(stats.order, testing::ElementsAre(1, 0));
    EXPECT_GT(stats.hidden.count(), 0);
    EXPECT_LE(stats.hidden, stats.communication);
  });
}

TEST_P(Gradients, all_ranks_try_the_same_plans_and_settle_on_one) {
  run_ranks({.ranks = 3}, [](const Group& group) {
    const GradSync sync(Floats(8, std::vector<float>(20'000)), group);
    std::vector<std::size_t> plans;
    while (!sync.stats().settled) {
      for (std::size_t index = sync.size(); index-- > 0;) sync.ready(index);
      sync.wait();
      plans.push_back(sync.stats().background ? sync.stats().bucket_bytes : 0);
    }
    EXPECT_EQ(plans, group.broadcast_object(plans));
    EXPECT_THAT(plans, testing::IsSupersetOf({0, 64 << 10, 256 << 10, 1 << 20}));
    EXPECT_LE(plans.size(), 64U);
  });
}

TEST_P(Gradients, a_rank_that_is_blocked_elsewhere_still_does_its_part) {
  run_ranks({}, [](const Group& group) {
    const GradSync sync(Floats(2, std::vector<float>(1)), group);
    for (int step = 0; step < 4; ++step) {  // Both plans, with and without the background.
      sync.grad<float>(0)[0] = static_cast<float>(2 * group.rank());
      sync.ready(0);
      if (group.rank() == 0) sync.wait(0);
      group.barrier();
      sync.ready(1);
      if (group.rank() == 0) sync.wait();
      group.barrier();
      if (group.rank() == 1) sync.wait();
      EXPECT_EQ(sync.grad<float>(0)[0], 1);
    }
  });
}

TEST_P(Gradients, mistakes_name_the_gradient_and_leave_it_usable) {
  run_ranks({}, [](const Group& group) {
    using Invalid = std::invalid_argument;
    const std::vector<float> weight(4);
    const std::vector<int> steps(1);
    EXPECT_THAT([&] { GradSync({weight, steps}, group); }, throws<Invalid>("parameter 1 is int32"));
    const GradSync sync({weight, weight}, group);
    sync.ready(1);
    EXPECT_THAT([&] { sync.ready(1); }, throws<Invalid>("gradient 1 was marked twice"));
    EXPECT_THAT([&] { sync.ready(2); }, throws<Invalid>("no gradient 2"));
    EXPECT_THAT([&] { sync.wait(0); }, throws<Invalid>("gradient 0 was not marked"));
    EXPECT_THAT([&] { sync.wait(); }, throws<Invalid>("gradient 0 was not marked"));
    EXPECT_THAT([&] { return sync.grad<double>(0); }, throws<Invalid>("float32, not float64"));
    sync.ready(0);
    sync.wait();
    EXPECT_EQ(sync.stats().steps, 1U);
  });
}

TEST_P(Gradients, parameters_that_differ_are_named_on_all_ranks) {
  run_ranks({.ranks = 3}, [](const Group& group) {
    const Floats params{{1}, std::vector<float>(group.rank() == 2 ? 5 : 4)};
    EXPECT_THAT([&] { GradSync(params, group); },
                throws<MismatchError>("rank 2 passed float32[5] as parameter 1", "float32[4]"));
    group.barrier();
  });
}

TEST_P(Gradients, ranks_that_wait_for_each_others_next_gradient_are_told) {
  run_ranks({}, [](const Group& group) {
    const GradSync sync(Floats(2, std::vector<float>(1)), group);
    sync.ready(comm::index(group.rank()));
    EXPECT_THAT([&] { sync.wait(comm::index(group.rank())); },
                throws<MismatchError>("rank 1 waits for gradient 1 and has not marked gradient 0"));
  });
}

TEST_P(Gradients, a_killed_rank_is_named_by_every_survivor) {
  run_ranks({.ranks = 3, .doomed = {1}}, [](const Group& group) {
    const GradSync sync(Floats(2, std::vector<float>(100)), group, {.bucket_bytes = 1});
    sync.ready(1);
    if (group.rank() == 1) std::raise(SIGKILL);
    sync.ready(0);
    EXPECT_THAT([&] { sync.wait(); }, throws<PeerError>("rank 1"));
    EXPECT_THAT([&] { sync.wait(0); }, throws<PeerError>("rank 1"));
  });
}

TEST_P(Gradients, a_rank_that_never_marks_is_named_at_the_deadline) {
  const Shared<bool> told;
  run_ranks({.timeouts = {.timeout = 2s}}, [&](const Group& group) {
    const GradSync sync(Floats(1, std::vector<float>(1)), group);
    if (group.rank() == 1) return wait_for([&] { return told->load(); });
    sync.ready(0);
    EXPECT_THAT([&] { sync.wait(); }, throws<TimeoutError>("rank 1"));
    *told = true;
  });
}

TEST_P(Gradients, it_can_be_dropped_in_the_middle_of_a_step) {
  run_ranks({}, [](const Group& group) {
    {
      const GradSync sync(Floats(2, std::vector<float>(16)), group, {.bucket_bytes = 1});
      sync.ready(1);
      if (group.rank() == 0) {
        sync.ready(0);
        EXPECT_THAT([&] { sync.wait(); }, throws<PeerError>("rank 1", "left"));
      }
    }
    group.barrier();
  });
}

}  // namespace
}  // namespace shoal::test
