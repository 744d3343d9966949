#include "sched/model/schedule.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <stdexcept>

#include "sched/model/lane_builder.h"

namespace shoal::sched {
namespace {

constexpr std::int64_t most_workers = 65536;
constexpr std::int64_t largest_factor = 1'000'000;

void check_range(std::string_view name, std::int64_t value, std::int64_t most) {
  if (value >= 1 && value <= most) return;
  throw std::invalid_argument(
      fmt::format("{} must be at least 1 and at most {}, not {}.", name, most, value));
}

void check_amount(std::string_view name, double value) {
  if (std::isfinite(value) && value >= 0) return;
  throw std::invalid_argument(
      fmt::format("{} must be finite and not negative, but is {}.", name, value));
}

// Sizes at even ratios, and those that give each worker a whole number of chunks.
std::vector<std::uint64_t> sizes_to_try(std::uint64_t items, std::uint64_t workers) {
  std::vector<std::uint64_t> sizes;
  for (std::uint64_t rounds = 1; rounds <= 8; ++rounds) {
    sizes.push_back(stdlib_chunk(items, workers, rounds));
  }
  for (std::uint64_t size = 1; size < sizes.front(); size += (size + 1) / 2) sizes.push_back(size);
  return sizes;
}

}  // namespace

Chunking chunking_of(const std::optional<std::string>& policy, std::optional<std::int64_t> size) {
  const std::string name = policy.value_or(size ? "fixed" : "adaptive");
  const auto* found = std::ranges::find(policy_names, name);
  if (found == policy_names.end()) {
    throw std::invalid_argument(fmt::format(R"(policy must be one of "{}", not "{}".)",
                                            fmt::join(policy_names, "\", \""), name));
  }
  const auto chosen = static_cast<Policy>(found - policy_names.begin());
  if (size.has_value() != (chosen == Policy::fixed)) {
    throw std::invalid_argument(fmt::format(R"(the policy "{}" {} chunksize.)", name,
                                            size ? "chooses its own" : "needs a"));
  }
  if (size) check_range("chunksize", *size, most_items);
  return {chosen, static_cast<std::uint64_t>(size.value_or(0))};
}

Model::Model(Workload workload, std::optional<double> variation)
    : workload_(std::move(workload)), variation_(variation ? *variation : costs().variation()) {
  check_range("workers", workload_.workers, most_workers);
  check_range("factor", workload_.factor, largest_factor);
  check_amount("the overhead per chunk", workload_.overhead.per_chunk);
  check_amount("the overhead per item", workload_.overhead.per_item);
  check_amount("the overhead per byte", workload_.overhead.per_byte);
  check_amount("an item's number of bytes", workload_.item_bytes);
  check_amount("the sum of all costs", costs().total() + (chunk_overhead().of_chunk(1) *
                                                          static_cast<double>(costs().count())));
  finest_ade_ = efficiency(simulate(costs(), workers(), 1).makespan);
}

ChunkOverhead Model::chunk_overhead() const {
  const Overhead& overhead = workload_.overhead;
  return {overhead.per_chunk, overhead.per_item + (overhead.per_byte * workload_.item_bytes)};
}

// Only rounding could take it past 1.
double Model::efficiency(double makespan) const {
  if (makespan == 0) return 1;
  return std::min(costs().total() / static_cast<double>(workers()) / makespan, 1.0);
}

std::optional<std::uint64_t> Model::size_for(Chunking chunking) const {
  switch (chunking.policy) {
    case Policy::naive:
      return naive_chunk(costs().count(), workers());
    case Policy::stdlib:
      return stdlib_chunk(costs().count(), workers(), static_cast<std::uint64_t>(workload_.factor));
    case Policy::fixed:
      return chunking.size;
    default:
      return std::nullopt;
  }
}

// Real costs are never quite the given ones, and real overhead is never nothing. So of the sizes
// that are as good as the best, it takes the largest that leaves each worker several chunks. Under
// wide costs, those must also be as short as adaptive ones, on average.
std::uint64_t Model::recommended_size() const {
  constexpr double as_good = 1.01;
  std::map<std::uint64_t, double> makespans;
  double best = std::numeric_limits<double>::infinity();
  for (const std::uint64_t size : sizes_to_try(costs().count(), workers())) {
    makespans[size] = simulate(costs(), workers(), size, chunk_overhead()).makespan;
    best = std::min(best, makespans[size]);
  }
  auto largest = static_cast<double>(stdlib_chunk(costs().count(), workers()));
  if (!is_dense() && costs().total() > 0) {
    largest =
        std::min(largest, budget_seconds * static_cast<double>(costs().count()) / costs().total());
  }
  std::uint64_t chosen = 0;
  for (const auto& [size, makespan] : makespans) {
    if (makespan <= best * as_good && (chosen == 0 || static_cast<double>(size) <= largest))
      chosen = size;
  }
  return chosen;
}

double Schedule::busy_share(std::size_t worker) const {
  return totals.makespan > 0 ? std::min(lanes[worker].whole().busy / totals.makespan, 1.0) : 0;
}

Schedule plan(const std::shared_ptr<const Model>& model, Chunking chunking) {
  const auto size = model->size_for(chunking);
  const ChunkOverhead chunk_overhead = model->chunk_overhead();
  const double without_chunk_overhead = simulate(model->costs(), model->workers(), size).makespan;
  // The builder needs to know roughly what is too short to see.
  const double tolls =
      chunk_overhead.of_chunk(size.value_or(1)) / static_cast<double>(size.value_or(1)) *
      static_cast<double>(model->costs().count()) / static_cast<double>(model->workers());
  LaneBuilder builder(model->costs(), model->workers(), chunk_overhead,
                      without_chunk_overhead + tolls);
  const Totals totals = simulate(model->costs(), model->workers(), size, chunk_overhead,
                                 [&](const ChunkRun& run) { builder.add(run); });
  return {.model = model,
          .policy = chunking.policy,
          .chunksize = size,
          .totals = totals,
          .ade = model->efficiency(without_chunk_overhead),
          .pe = model->efficiency(totals.makespan),
          .lanes = std::move(builder).lanes()};
}

std::vector<Schedule> compare(const Schedule& schedule) {
  const bool is_apart = schedule.is_measured || schedule.policy == Policy::fixed;
  std::vector<Schedule> all(is_apart ? 1 : 0, schedule);
  for (const Policy policy : {Policy::naive, Policy::stdlib, Policy::adaptive}) {
    const bool is_known = !is_apart && policy == schedule.policy;
    all.push_back(is_known ? schedule : plan(schedule.model, {.policy = policy}));
  }
  return all;
}

// Without overhead and waiting, the map would have taken as long as its busiest worker.
namespace {

// Work that was too short for a reading counts as having had a CPU.
CpuUse scaled_to(const Span& work, CpuUse read) {
  const double seconds = work.busy + work.overhead;
  if (read.watched <= 0) return {seconds, seconds, 0};
  return {seconds, read.used * seconds / read.watched, read.denied * seconds / read.watched};
}

Measures measures_of(const RunLog& log) {
  const Traffic& traffic = *log.traffic();
  Measures measures{
      .nodes = log.nodes(),
      .cpu = {},
      .is_running = log.is_running(),
      .bytes_sent = traffic.bytes_sent.load(std::memory_order_relaxed),
      .bytes_received = traffic.bytes_received.load(std::memory_order_relaxed),
      .bytes_between_nodes = traffic.bytes_between_nodes.load(std::memory_order_relaxed),
      .pickling = traffic.pickling.load(std::memory_order_relaxed),
      .reading = traffic.reading.load(std::memory_order_relaxed)};
  for (std::size_t worker = 0; worker < log.lanes().size(); ++worker) {
    measures.cpu.push_back(scaled_to(log.lanes()[worker].whole(), log.cpu()[worker]));
  }
  return measures;
}

}  // namespace

Schedule measured(const RunLog& log) {
  Workload workload{.workers = std::ssize(log.lanes()), .costs = log.costs()};
  double busiest = 0;
  for (const Lane& lane : log.lanes()) {
    const Span whole = lane.whole();
    busiest = std::max(busiest, whole.busy);
    workload.overhead.per_item +=
        whole.overhead / std::max(static_cast<double>(workload.costs.count()), 1.0);
  }
  const auto model = std::make_shared<const Model>(std::move(workload), log.variation());
  return {.model = model,
          .name = log.name(),
          .is_measured = true,
          .policy = log.chunksize() ? Policy::fixed : Policy::adaptive,
          .chunksize = log.chunksize(),
          .totals = log.totals(),
          .ade = model->efficiency(busiest),
          .pe = model->efficiency(log.totals().makespan),
          .lanes = log.lanes(),
          .measures = measures_of(log)};
}

}  // namespace shoal::sched
