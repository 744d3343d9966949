// The decisions of GradSync, without processes.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>
#include <random>

#include "grad/agenda.h"
#include "grad/tuner.h"

namespace shoal::grad {
namespace {

using testing::ElementsAre;

constexpr std::size_t kib = 1024;

ConstBuffer floats(std::size_t bytes) { return {nullptr, bytes / 4, DType::float32}; }
ConstBuffer doubles(std::size_t bytes) { return {nullptr, bytes / 8, DType::float64}; }

Report report_of(std::size_t gradients, const std::vector<std::size_t>& marked) {
  Report report(gradients);
  for (const std::size_t index : marked) report.mark(index);
  return report;
}

// The buckets of the next slices, as far as they can go.
std::vector<std::size_t> send(Agenda& agenda, std::size_t at_most = 1000) {
  std::vector<std::size_t> order;
  while (agenda.has_next() && order.size() < at_most) {
    order.push_back(agenda.next().bucket);
    agenda.finish(agenda.next());
  }
  return order;
}

TEST(buckets, small_neighbours_of_one_dtype_are_fused_from_the_end) {
  const Layout layout(std::vector{floats(64), doubles(64), floats(64), floats(64), floats(4096),
                                  doubles(64), floats(64), floats(0)});
  EXPECT_EQ(make_buckets(layout, 128), (std::vector<Bucket>{{0}, {1, 5}, {2, 3}, {4}, {6, 7}}));
  EXPECT_EQ(make_buckets(layout, 1).size(), 8U);
  EXPECT_EQ(make_buckets(layout, 8 * kib), (std::vector<Bucket>{{0, 2, 3, 4, 6, 7}, {1, 5}}));
}

TEST(agenda, an_earlier_layer_overtakes_a_later_one_between_slices) {
  const Layout layout(std::vector{floats(64 * kib), floats(64 * kib), floats(192 * kib)});
  for (const GradOrder order : {GradOrder::forward, GradOrder::backward}) {
    Agenda agenda(layout, 64 * kib, order);
    agenda.learn(report_of(3, {2}));
    EXPECT_THAT(send(agenda, 1), ElementsAre(2));
    EXPECT_FALSE(agenda.done(2));
    agenda.learn(report_of(3, {0, 1, 2}));
    const std::vector<std::size_t> forward{0, 1, 2, 2};
    const std::vector<std::size_t> backward{2, 2, 1, 0};
    EXPECT_EQ(send(agenda), order == GradOrder::forward ? forward : backward);
    EXPECT_EQ(agenda.done_count(), 3U);
  }
}

TEST(agenda, part_of_a_bucket_goes_only_if_a_rank_waits_for_it) {
  const Layout layout(std::vector(4, floats(64)));
  Agenda agenda(layout, kib, GradOrder::forward);
  Report report = report_of(4, {0, 2, 3});
  agenda.learn(report);
  EXPECT_FALSE(agenda.has_next());
  report.block(3);
  agenda.learn(report);
  EXPECT_THAT(send(agenda), ElementsAre(0, 0));
  EXPECT_TRUE(agenda.done(3));
  EXPECT_FALSE(agenda.done(1));
  agenda.learn(report_of(4, {0, 1, 2, 3}));
  EXPECT_THAT(agenda.next().gradients, ElementsAre(1));
}

// Steps take `cost`, on a machine that slows down, and one in ten is disturbed. Times arrive a step
// late, as in the engine.
Plan settle(const std::function<double(Plan)>& cost, double waiting = 0.2) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  Tuner tuner(100 * kib * kib, std::nullopt);
  Plan earlier = tuner.next();
  for (int step = 0; step < 64; ++step) {
    const Plan plan = tuner.next();
    tuner.record(earlier,
                 {(cost(earlier) + (0.01 * step)) * (random() % 10 == 0 ? 3 : 1), waiting});
    earlier = plan;
  }
  EXPECT_TRUE(tuner.settled());
  return tuner.next();
}

TEST(tuner, settles_on_the_fastest_plan_despite_disturbances) {
  for (const Plan best :
       {Plan{64 * kib, true}, Plan{kib * kib, true}, Plan{16 * kib * kib, false}}) {
    EXPECT_EQ(settle([&](Plan plan) { return plan == best ? 1.0 : 1.1; }), best);
  }
}

TEST(tuner, a_short_wait_is_not_worth_background_work) {
  EXPECT_FALSE(settle([](Plan plan) { return plan.background ? 0.99 : 1.0; }, 0.02).background);
}

TEST(tuner, a_given_size_is_final) {
  Tuner tuner(kib * kib, 100);
  EXPECT_TRUE(tuner.settled());
  EXPECT_EQ(tuner.next(), (Plan{100, true}));
}

}  // namespace
}  // namespace shoal::grad
