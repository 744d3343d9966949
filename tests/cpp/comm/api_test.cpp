// The public C++ interface, as a program would use it.
#include <algorithm>
#include <array>
#include <numeric>
#include <stdexcept>
#include <thread>

#include "support/ranks.h"

namespace shoal::test {
namespace {

ON_EVERY_SPREAD(Api);

using testing::Each;
using testing::ElementsAre;

static_assert(std::convertible_to<Ints, ConstBuffer> && !std::convertible_to<Ints, LastingBuffer>);
static_assert(!std::convertible_to<const Ints&, Buffer>);

TEST_P(Api, blocking_and_background_forms_give_the_same_results) {
  run_ranks({.ranks = 2}, [](const Group& group) {
    const int me = group.rank();
    const Ints in{me + 1, (me + 1) * 10};
    const std::array<std::size_t, 2> counts{2, 0};
    const auto check = [&](std::size_t length, const Ints& on_0, const Ints& on_1, auto blocking,
                           auto background) {
      Ints first = in;
      first.resize(length);
      Ints second = first;
      blocking(first);
      background(second).wait();
      EXPECT_EQ(first, me == 0 ? on_0 : on_1);
      EXPECT_EQ(second, first);
    };
#define BOTH(name, ...)                      \
  [&](Ints& x) { group.name(__VA_ARGS__); }, \
      [&](Ints& x) { return group.name##_async(__VA_ARGS__); }
    check(2, {2, 20}, {2, 20}, BOTH(broadcast, x, 1));
    check(2, {2, 200}, {2, 200}, BOTH(all_reduce, x, Op::prod));
    check(2, {1, 10}, {3, 30}, BOTH(reduce, x, 1));
    check(4, {1, 10, 2, 20}, {1, 10, 2, 20}, BOTH(all_gather, in, x));
    check(2, {1, 10}, {1, 10},
          BOTH(all_gather, me == 0 ? ConstBuffer(in) : ConstBuffer(nullptr, 0, DType::int32), x,
               counts));
    check(1, {2}, {20}, BOTH(reduce_scatter, in, x, Op::max));
    check(counts.at(me), {3, 30}, {}, BOTH(reduce_scatter, in, x, Op::sum, counts));
    check(2, {1, 2}, {10, 20}, BOTH(all_to_all, in, x));
    const std::array<std::size_t, 2> received{counts.at(me), counts.at(me)};
    check(2 * counts.at(me), {1, 10, 2, 20}, {}, BOTH(all_to_all, in, x, counts, received));
    check(4, {1, 10, 0, 0}, {1, 10, 2, 20}, BOTH(gather, in, x, 1));
    check(1, {2}, {20}, BOTH(scatter, in, x, 1));
    check(counts.at(me), {2, 20}, {}, BOTH(scatter, in, x, 1, counts));
    check(2, {1, 10}, {1, 10},
          BOTH(gather, me == 0 ? ConstBuffer(in) : ConstBuffer(nullptr, 0, DType::int32), x, 1,
               counts));
    check(2, {2, 200}, {2, 200}, BOTH(all_reduce, in, x, Op::prod));
    check(2, {1, 10}, {3, 30}, BOTH(reduce, in, x, 1));
#undef BOTH
  });
}

TEST_P(Api, a_number_gives_a_number) {
  run_ranks({.ranks = 3}, [](const Group& group) {
    const int me = group.rank();
    EXPECT_EQ(group.all_reduce(me + 0.5), 4.5);
    EXPECT_EQ(group.reduce(me + 1, 1, Op::prod), me == 1 ? 6 : me + 1);
    EXPECT_EQ(group.broadcast(me, 2), 2);
  });
}

TEST(ApiOnANode, wait_all_waits_for_every_call_before_it_throws) {
  run_ranks({.ranks = 2}, [](const Group& world) {
    const Group other = world.split(0);
    Ints odd(1 + world.rank());
    Ints x(100'000, 1);
    const Work failing = other.all_reduce_async(odd);
    const Work summing = world.all_reduce_async(x);
    EXPECT_THAT([&] { wait_all(failing, summing); }, throws<MismatchError>("int32[2]"));
    EXPECT_THAT(x, Each(2));
  });
}

TEST_P(Api, input_and_output_may_overlap) {
  run_ranks({.ranks = 3, .tuning = tiny_tuning}, [](const Group& group) {
    constexpr std::size_t part = 500;
    const auto me = static_cast<std::size_t>(group.rank());
    for (const std::size_t start : {me * part, std::size_t{7}}) {
      Ints all(3 * part);
      const std::span mine = std::span(all).subspan(start, part);
      std::iota(mine.begin(), mine.end(), me * part);
      group.all_gather(mine, all);
      for (std::size_t at = 0; at < all.size(); ++at) ASSERT_EQ(all[at], at);
      group.reduce_scatter(all, mine);
      for (std::size_t at = 0; at < part; ++at) ASSERT_EQ(mine[at], 3 * ((me * part) + at));
    }
    Ints both(3 * part, group.rank());
    group.all_to_all(both, both);
    for (std::size_t at = 0; at < both.size(); ++at) ASSERT_EQ(both[at], at / part);
  });
}

TEST_P(Api, an_uneven_all_to_all_may_overwrite_blocks_that_it_has_yet_to_send) {
  run_ranks({.ranks = 2, .tuning = tiny_tuning}, [](const Group& group) {
    using Counts = std::array<std::size_t, 2>;
    Ints x(1000);
    std::iota(x.begin(), x.end(), 1000 * group.rank());
    const Counts received = group.rank() == 0 ? Counts{200, 200} : Counts{800, 800};
    x.resize(2 * std::max<std::size_t>(received[0], 500));
    const std::span out = std::span(x).first(2 * received[0]);
    group.all_to_all(std::span(x).first(1000), out, Counts{200, 800}, received);
    for (std::size_t at = 0; at < out.size(); ++at) {
      ASSERT_EQ(out[at], (1000 * (at / received[0])) + (200 * comm::index(group.rank())) +
                             (at % received[0]));
    }
  });
}

TEST_P(Api, calls_take_effect_in_order_whether_blocking_or_not) {
  run_ranks({.ranks = 3}, [](const Group& group) {
    std::vector<std::uint64_t> x(3000, 1);
    std::uint64_t expected = 1;
    std::vector<Work> works;
    for (int call = 0; call < 200; ++call) {
      expected *= 3;
      if ((call + group.rank()) % 7 == 0) {
        group.all_reduce(x);
      } else {
        works.push_back(group.all_reduce_async(x));
      }
    }
    group.barrier();
    EXPECT_TRUE(std::ranges::all_of(works, &Work::done));
    EXPECT_THAT(x, Each(expected));
  });
}

TEST_P(Api, dropped_work_is_waited_for) {
  run_ranks({.ranks = 2}, [](const Group& group) {
    Ints x(100000, 1);
    static_cast<void>(group.all_reduce_async(x));
    EXPECT_THAT(x, Each(2));
  });
}

TEST_P(Api, dropped_work_prints_an_error_unless_it_was_seen) {
  run_ranks({.ranks = 2}, [](const Group& group) {
    Ints x(1 + group.rank());
    testing::internal::CaptureStderr();
    if (const Work work = group.all_reduce_async(x); group.rank() == 0) {
      EXPECT_THROW(work.wait(), MismatchError);
    }
    const std::string printed = testing::internal::GetCapturedStderr();
    EXPECT_EQ(printed.find("nobody waited for it: all_reduce") != std::string::npos,
              group.rank() == 1);
  });
}

static_assert(dtype_of<const bool>() == DType::boolean);
static_assert(dtype_of<const BFloat16>() == DType::bfloat16);

TEST_P(Api, bad_arguments_throw_and_leave_the_group_usable) {
  run_ranks({.ranks = 2}, [](const Group& group) {
    using Invalid = std::invalid_argument;
    Ints three(3, 1);
    Ints four(4);
    std::vector<float> floats(6);
    std::vector<std::complex<float>> complexes(1);
    EXPECT_THAT([&] { group.broadcast(three, 2); }, throws<Invalid>("root 2", "0 to 1"));
    EXPECT_THAT([&] { group.send(three, -1); }, throws<Invalid>("dst -1"));
    EXPECT_THAT([&] { group.recv(three, 0, -1); }, throws<Invalid>("tag -1"));
    EXPECT_THAT([&] { group.all_reduce(three, Op::avg); }, throws<Invalid>("int32", "avg"));
    EXPECT_THAT([&] { group.all_reduce(floats, Op::bor); }, throws<Invalid>("float32", "bor"));
    EXPECT_THAT([&] { group.all_reduce(complexes, Op::min); }, throws<Invalid>("complex64"));
    EXPECT_THAT([&] { group.all_gather(three, four); }, throws<Invalid>("int32[6]", "int32[4]"));
    EXPECT_THAT([&] { group.all_gather(three, floats); }, throws<Invalid>("float32[6]"));
    EXPECT_THAT([&] { group.reduce_scatter(three, four); }, throws<Invalid>("do not divide"));
    EXPECT_THAT([&] { group.all_gather(three, four, std::array<std::size_t, 1>{4}); },
                throws<Invalid>("1 counts for 2 ranks"));
    const std::array<std::size_t, 2> twos{2, 2};
    const auto wants_two = throws<Invalid>("input must be int32[2]");
    const auto wants_four = throws<Invalid>("input must be int32[4]");
    EXPECT_THAT([&] { group.all_gather(three, four, twos); }, wants_two);
    EXPECT_THAT([&] { group.reduce_scatter(three, four, Op::sum, twos); }, wants_four);
    EXPECT_THAT([&] { group.all_to_all(three, four, twos, twos); }, wants_four);
    EXPECT_THAT([&] { group.all_reduce(Buffer(nullptr, 1, DType::int8)); },
                throws<Invalid>("null"));
    group.all_reduce(three);
    EXPECT_THAT(three, Each(2));
  });
}

TEST_P(Api, objects_of_any_length_travel) {
  run_ranks({.ranks = 3, .tuning = tiny_tuning}, [](const Group& group) {
    using Words = std::vector<std::string>;
    const Words words{"", "two", std::string(5000, 'x')};
    EXPECT_EQ(group.broadcast_object(group.rank() == 2 ? words : Words(), 2), words);
    EXPECT_EQ(group.all_gather_object(words.at(group.rank())), words);
    EXPECT_THAT(group.all_gather_object(0.5 * group.rank()), ElementsAre(0.0, 0.5, 1.0));
  });
}

TEST_P(Api, split_orders_by_key_and_leaves_out_ranks_without_a_colour) {
  run_ranks({.ranks = 5}, [](const Group& world) {
    const int me = world.rank();
    const std::optional<Group> part =
        world.split(me == 2 ? std::nullopt : std::optional<std::int64_t>(me % 2), -me);
    ASSERT_EQ(part.has_value(), me != 2);
    if (part) {
      EXPECT_EQ(part->all_gather_object(me), (me % 2 == 0 ? Ints{4, 0} : Ints{3, 1}));
      EXPECT_EQ(part->split(part->rank()).size(), 1);
    }
    EXPECT_EQ(world.split(7).rank(), me);
  });
}

TEST_P(Api, a_part_of_a_part_has_the_right_members) {
  run_ranks({.ranks = 4}, [](const Group& world) {
    const int me = world.rank();
    const Group backwards = world.split(0, -me);
    EXPECT_EQ(backwards.split(me / 2).all_gather_object(me), (me < 2 ? Ints{1, 0} : Ints{3, 2}));
  });
}

TEST_P(Api, groups_work_side_by_side_in_threads) {
  run_ranks({.ranks = 2}, [](const Group& world) {
    std::vector<std::jthread> threads;
    for (int number = 0; number < 3; ++number) {
      threads.emplace_back([group = world.split(0), number] {
        for (int call = 0; call < 300; ++call) {
          Ints x(2000, number + call);
          group.all_reduce(x);
          ASSERT_THAT(x, Each(2 * (number + call)));
        }
      });
    }
  });
}

TEST_P(Api, shared_arrays_outlive_their_group) {
  run_ranks({.ranks = 3}, [](const Group& world) {
    std::optional<Group> group = world.split(0);
    const auto own = group->empty<double>(100000);
    const auto common = group->share(world.rank() == 1 ? Ints(5000, 9) : Ints(), 1);
    EXPECT_TRUE(group->empty<float>(0).empty());
    EXPECT_TRUE(group->share(Ints()).empty());
    group.reset();
    std::ranges::fill(own, world.rank());
    world.all_reduce(own);
    EXPECT_EQ(std::ranges::count(own, 3.0), 100000);
    EXPECT_EQ(std::ranges::count(common, 9), 5000);
  });
}

TEST_P(Api, ranks_may_pass_different_shared_arrays) {
  run_ranks({.ranks = 2}, [](const Group& group) {
    std::array arrays{group.empty<int>(50000), group.empty<int>(50000)};
    const auto mine = arrays.at(group.rank());
    arrays = {};
    std::ranges::fill(mine, group.rank() + 1);
    group.all_reduce(mine);
    EXPECT_EQ(std::ranges::count(mine, 3), 50000);
  });
}

TEST_P(Api, an_array_too_large_for_memory_is_refused_on_all_ranks) {
  run_ranks({.ranks = 2}, [](const Group& group) {
    for (const std::size_t count : {std::size_t{1} << 44U, ~std::size_t{0}}) {
      EXPECT_THAT([&] { return group.empty<double>(count); }, throws<MemoryError>("is available"));
    }
    EXPECT_EQ(group.empty<double>(10).size(), 10);
  });
}

}  // namespace
}  // namespace shoal::test
