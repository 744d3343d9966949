#include "sched/model/schedule.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <utility>

#include "plot/words.h"

namespace shoal::sched {
namespace {

using Values = std::vector<double>;

Costs costs_of(const Values& values) {
  Costs costs;
  for (const double each : values) costs.append(1, each);
  return costs;
}

// The model, with a step for each item. Times are sums of powers of two, and so exact.
class ItemByItem {
 public:
  ItemByItem(const Values& costs, std::size_t workers, std::optional<std::uint64_t> size,
             ChunkOverhead chunk_overhead)
      : costs_(costs), size_(size), chunk_overhead_(chunk_overhead), workers_(workers) {}

  Totals run() {
    // Workers that go on with their chunks come before those that look for one.
    const auto order = [](const Worker& each) {
      return std::tuple(each.time, each.next == each.end, each.turn);
    };
    for (;;) {
      Worker& worker = *std::ranges::min_element(workers_, {}, order);
      if (std::isinf(worker.time)) return totals_;
      if (worker.next == worker.end) change_chunk(worker);
      if (worker.next < worker.end) worker.time += chunk_overhead_.per_item + costs_[worker.next++];
    }
  }

 private:
  struct Worker {
    double time = 0;
    double start = 0;
    std::uint64_t first = 0;
    std::uint64_t next = 0;
    std::uint64_t end = 0;
    std::uint64_t turn = 0;
    AdaptiveChunks sizes;
  };

  void change_chunk(Worker& worker) {
    if (const std::uint64_t items = worker.end - worker.first) {
      worker.sizes.record(items, worker.time - worker.start);
      ++totals_.chunk_count;
      totals_.makespan = worker.time;
      if (worker.end == costs_.size()) totals_.last_chunk = items;
    }
    if (const std::uint64_t waiting = costs_.size() - head_) {
      worker.first = head_;
      head_ += std::min(waiting, size_.value_or(worker.sizes.next(waiting, workers_.size())));
      worker.end = head_;
    } else if (!steal(worker)) {
      worker.time = INFINITY;
      return;
    }
    worker.next = worker.first;
    worker.start = std::exchange(worker.time, worker.time + chunk_overhead_.per_chunk);
    worker.turn = ++turns_;
  }

  bool steal(Worker& thief) {
    Worker& victim =
        *std::ranges::max_element(workers_, {}, [](auto& each) { return each.end - each.next; });
    if (size_ || victim.next == victim.end) return false;
    thief.end = victim.end;
    thief.first = victim.end -= stolen_share(victim.end - victim.next);
    victim.turn = ++turns_;
    return true;
  }

  const Values& costs_;
  std::optional<std::uint64_t> size_;
  ChunkOverhead chunk_overhead_;
  std::vector<Worker> workers_;
  std::uint64_t head_ = 0;
  std::uint64_t turns_ = 0;
  Totals totals_;
};

// Stretches of equal costs, from 1 µs to 16 ms.
Values random_costs(std::mt19937_64& random) {
  Values costs;
  for (auto stretches = 1 + (random() % 6); stretches > 0; --stretches) {
    costs.insert(costs.end(), 1 + (random() % (1U << (random() % 14))),
                 std::ldexp(1 + (random() % 4), -8 - static_cast<int>(random() % 13)));
  }
  return costs;
}

void expect_same(const Totals& found, const Totals& expected) {
  EXPECT_EQ(found.makespan, expected.makespan);
  EXPECT_EQ(found.chunk_count, expected.chunk_count);
  EXPECT_EQ(found.last_chunk, expected.last_chunk);
}

TEST(Simulation, agrees_with_one_that_takes_no_short_cuts) {
  for (std::uint64_t seed = 0; seed < 600; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    const Values values = random_costs(random);
    const std::size_t workers = 1 + (random() % 9);
    const ChunkOverhead chunk_overhead =
        seed % 3 == 0 ? ChunkOverhead{0x1p-16, 0x1p-22} : ChunkOverhead{};
    const auto size = seed % 2 == 0 ? std::optional(1 + (random() % 40)) : std::nullopt;
    expect_same(simulate(costs_of(values), workers, size, chunk_overhead),
                ItemByItem(values, workers, size, chunk_overhead).run());
  }
}

TEST(Simulation, has_a_closed_form_for_equal_costs) {
  for (std::uint64_t items = 0; items < 150; ++items) {
    for (const std::uint64_t workers : {1, 2, 7}) {
      for (const std::uint64_t size : {1, 2, 5, 200}) {
        expect_same(even_totals(items, workers, size),
                    simulate(costs_of(Values(items, 1)), workers, size));
      }
    }
  }
}

TEST(Plan, draws_every_item_and_chunk_once_in_lanes_of_bounded_size) {
  for (std::uint64_t seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    const auto model =
        std::make_shared<const Model>(Workload{.workers = static_cast<int>(1 + (seed % 5)),
                                               .costs = costs_of(random_costs(random)),
                                               .overhead = {0x1p-16, 0x1p-22}});
    for (const Schedule& schedule : compare(plan(model, {Policy::fixed, 3}))) {
      Span all;
      for (const Lane& lane : schedule.lanes) {
        const Span whole = lane.whole();
        EXPECT_LE(lane.spans().size(), 2048);
        EXPECT_EQ(whole.busy + whole.overhead, whole.end);
        all = {.end = std::max(all.end, whole.end),
               .busy = all.busy + whole.busy,
               .items = all.items + whole.items,
               .chunks = all.chunks + whole.chunks};
      }
      EXPECT_EQ(std::tie(all.end, all.busy, all.items, all.chunks),
                std::tuple(schedule.totals.makespan, model->costs().total(), model->costs().count(),
                           schedule.totals.chunk_count));
    }
  }
}

TEST(RunLog, keeps_the_sum_the_slowest_and_the_variation_of_a_long_map) {
  Values values(300'001);
  for (std::size_t index = 0; index < values.size(); ++index)
    values[index] = index % 2 == 0 ? 1 : 3;
  values[123'456] = 500;
  RunLog log("f", std::make_shared<std::vector<Node>>(1, Node{"", 1}), std::nullopt, 0);
  double now = 0;
  for (std::size_t index = 0; index < values.size(); ++index) {
    const double start = std::exchange(now, now + values[index]);
    log.add(0, {.index = index,
                .since = start,
                .start = start,
                .busy = values[index],
                .done = now,
                .opens_chunk = index % 1000 == 0});
  }
  log.finish(values.size(), now);
  const Schedule schedule = measured(log);
  expect_same(schedule.totals, {301, 1, now});
  EXPECT_NEAR(schedule.model->costs().total(), now, 1e-3);
  EXPECT_NEAR(schedule.model->variation(), costs_of(values).variation(), 1e-9);
  EXPECT_EQ(schedule.model->costs().slowest(1).front().index, 123'456);
  EXPECT_LE(schedule.lanes[0].spans().size(), 2048);
}

TEST(Calibration, finds_the_overhead_of_a_pool_that_follows_the_model) {
  const Overhead found = calibrate(8, 8, 0, [](const Trial& trial) {
    return static_cast<double>(trial.items) / trial.workers *
           ((5e-5 / static_cast<double>(trial.chunksize)) + 2e-7 +
            (1e-9 * static_cast<double>(trial.bytes)));
  });
  EXPECT_NEAR(found.per_chunk, 5e-5, 1e-12);
  EXPECT_NEAR(found.per_item, 2e-7, 1e-14);
  EXPECT_NEAR(found.per_byte, 1e-9, 1e-16);
}

TEST(Words, a_duration_has_the_unit_that_suits_it) {
  EXPECT_EQ(plot::duration(86460), "86,460 s");
  EXPECT_EQ(plot::duration(0.0125), "12.5 ms");
  EXPECT_EQ(plot::duration(0.0009999), "1 ms");
  EXPECT_EQ(plot::duration(2.5e-5), "25 µs");
  EXPECT_EQ(plot::duration(4e-8), "40 ns");
}

TEST(Words, only_a_whole_is_a_hundred_percent) {
  EXPECT_EQ(plot::percent(1), "100%");
  EXPECT_EQ(plot::percent(0.9999), "99.9%");
}

}  // namespace
}  // namespace shoal::sched
