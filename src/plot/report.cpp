#include "plot/report.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "plot/words.h"

namespace shoal::plot {
namespace {

Cells cells_of(const sched::Schedule& schedule) {
  return {fmt::format("{}{}", schedule.policy_name(), schedule.is_measured ? ", measured" : ""),
          schedule.chunksize ? count(*schedule.chunksize) : "varies",
          count(schedule.totals.chunk_count),
          count(schedule.totals.last_chunk),
          number(schedule.totals.makespan),
          percent(schedule.ade),
          percent(schedule.rde()),
          percent(schedule.pe)};
}

std::string describe_overhead(const sched::Workload& workload) {
  const sched::Overhead& overhead = workload.overhead;
  std::vector<std::string> parts;
  if (overhead.per_chunk > 0) parts.push_back(duration(overhead.per_chunk) + " a chunk");
  if (overhead.per_item > 0) parts.push_back(duration(overhead.per_item) + " an item");
  if (overhead.per_byte > 0) parts.push_back(duration(overhead.per_byte) + " a byte");
  if (workload.item_bytes > 0) parts.push_back(number(workload.item_bytes) + " bytes an item");
  return parts.empty() ? "" : fmt::format("Overhead: {}.\n", fmt::join(parts, ", "));
}

std::string describe_slowest(const sched::Schedule& schedule) {
  const sched::Model& model = *schedule.model;
  std::vector<std::string> items;
  for (const auto [index, cost] : model.costs().slowest(model.variation() > 0 ? 3 : 0)) {
    items.push_back(
        fmt::format("{} ({})", index, schedule.is_measured ? duration(cost) : number(cost)));
  }
  return items.empty() ? "" : fmt::format("Slowest items: {}.\n", fmt::join(items, ", "));
}

}  // namespace

std::string report(std::span<const sched::Schedule> schedules) {
  const sched::Model& model = *schedules.front().model;
  std::vector<Cells> rows{
      {"Policy", "Chunk size", "Chunks", "Last", "Makespan", "ADE", "RDE", "PE"}};
  std::ranges::transform(schedules, std::back_inserter(rows), cells_of);
  const std::uint64_t size = model.recommended_size();
  return fmt::format(
      "{} on {}. The costs are {}: their coefficient of variation is {:.2f}.\n{}{}\n{}\n"
      "Recommended chunk size: {}, for a makespan of {}.\n",
      count_of(model.costs().count(), "item"), count_of(model.workers(), "worker"), model.spread(),
      model.variation(), describe_slowest(schedules.front()), describe_overhead(model.workload()),
      table(rows), count(size),
      number(
          sched::simulate(model.costs(), model.workers(), size, model.chunk_overhead()).makespan));
}

}  // namespace shoal::plot
