#include "plot/advice.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "os/text.h"
#include "plot/words.h"

namespace shoal::plot {
namespace {

using sched::Schedule;

// Of all workers' time, from the map's start to its end. They add up to one.
struct Shares {
  double computing = 0;
  double blocked = 0;
  double without_cpu = 0;
  double overhead = 0;
  double starting = 0;  ///< Idle before a worker's first item.
  double tail = 0;      ///< After its last.
  double between = 0;
};

Shares shares_of(const Schedule& schedule, std::size_t first_worker, std::size_t end) {
  const double makespan = schedule.totals.makespan;
  const double all = makespan * static_cast<double>(end - first_worker);
  Shares shares;
  for (std::size_t worker = first_worker; worker < end; ++worker) {
    const sched::Span work = schedule.lanes[worker].whole();
    const sched::CpuUse& cpu = schedule.measures.cpu[worker];
    const double lacking = std::clamp(cpu.watched - cpu.used, 0.0, work.busy);
    const double denied = std::min(cpu.denied, lacking);
    shares.computing += (work.busy - lacking) / all;
    shares.blocked += (lacking - denied) / all;
    shares.without_cpu += denied / all;
    shares.overhead += work.overhead / all;
    shares.starting += work.start / all;
    // Nothing is over in a map that is still running.
    (schedule.measures.is_running ? shares.between : shares.tail) +=
        std::max(makespan - work.end, 0.0) / all;
    shares.between += std::max(work.end - work.start - work.busy - work.overhead, 0.0) / all;
  }
  return shares;
}

double idle_of(const Shares& shares) { return shares.starting + shares.tail + shares.between; }

std::string bytes(std::uint64_t count) { return os::format_bytes(static_cast<double>(count)); }

// Where the workers get their items too slowly.
std::string on_supply(const Schedule& schedule) {
  const sched::Measures& measures = schedule.measures;
  const double makespan = schedule.totals.makespan;
  if (std::max(measures.pickling, measures.reading) > makespan / 2) {
    if (measures.reading > measures.pickling) {
      return fmt::format(
          "The input limits this map, since making its items took the parent {} of the time, so "
          "move that work into the function.",
          percent(std::min(measures.reading / makespan, 1.0)));
    }
    return fmt::format(
        "The parent limits this map, since pickling took it {} of the time, so give each item more "
        "work and less data, or pass arrays.",
        percent(std::min(measures.pickling / makespan, 1.0)));
  }
  const std::size_t here = measures.nodes.front().workers;
  if (measures.nodes.size() == 1 || measures.bytes_between_nodes == 0) return "";
  const Shares far = shares_of(schedule, here, schedule.lanes.size());
  if (far.between < std::max(0.2, 2 * idle_of(shares_of(schedule, 0, here)))) return "";
  return fmt::format(
      "The network limits this map, since the other nodes were idle for {} of it while {} crossed, "
      "so move less data for each item, or let the workers read it themselves.",
      percent(idle_of(far)), bytes(measures.bytes_between_nodes));
}

std::string on_idleness(const Schedule& schedule, const Shares& shares) {
  if (std::string supply = on_supply(schedule); !supply.empty()) return supply;
  const sched::Costs& costs = schedule.model->costs();
  const std::string idle = percent(idle_of(shares));
  if (shares.starting > std::max(shares.tail, shares.between)) {
    return fmt::format(
        "The workers' start limits this map, since they were idle for {} of it, mostly before "
        "their first item, so use one pool for many maps, or shorten its initializer.",
        idle);
  }
  if (costs.count() < schedule.lanes.size() && !schedule.measures.is_running) {
    return fmt::format(
        "The number of items limits this map, since {} cannot keep {} busy, so divide the work "
        "more finely.",
        count_of(costs.count(), "item"), count_of(schedule.lanes.size(), "worker"));
  }
  if (shares.between > shares.tail) {
    return fmt::format(
        "The supply of items limits this map, since the workers were idle for {} of it, so use the "
        "results sooner, or run fewer calls beside it.",
        idle);
  }
  const auto [index, seconds] = costs.slowest(1).front();
  if (schedule.chunksize > 1 && seconds < shares.tail * schedule.totals.makespan) {
    return fmt::format(
        "The chunks limit this map, since the workers were idle for {} of it while the last ones "
        "ran, so leave out the chunksize.",
        idle);
  }
  return fmt::format(
      "The longest items limit this map, since the workers were idle for {} of it and item {} "
      "alone took {}, so split those items, or put them first.",
      idle, index, duration(seconds));
}

}  // namespace

std::string resources(const Schedule& schedule) {
  const sched::Measures& measures = schedule.measures;
  sched::CpuUse all;
  for (const sched::CpuUse& each : measures.cpu) {
    all.watched += each.watched;
    all.used += each.used;
  }
  const std::string network =
      measures.nodes.size() > 1
          ? fmt::format(", and {} between nodes", bytes(measures.bytes_between_nodes))
          : "";
  return fmt::format(
      "CPU time: {} in the {} for which the workers had work ({}).\n"
      "Moved: {} of items, {} of results{}.\n"
      "The parent spent {} on pickling{}.\n",
      duration(all.used), duration(all.watched),
      percent(all.watched > 0 ? all.used / all.watched : 1), bytes(measures.bytes_sent),
      bytes(measures.bytes_received), network, duration(measures.pickling),
      measures.reading > 0 ? fmt::format(", and {} in the input", duration(measures.reading)) : "");
}

std::string advice(const Schedule& schedule) {
  const auto has_run = [](const sched::Lane& lane) { return !lane.spans().empty(); };
  if (std::ranges::none_of(schedule.lanes, has_run) || schedule.totals.makespan <= 0) {
    return "No item of this map has run, so there is nothing to change yet.";
  }
  const Shares shares = shares_of(schedule, 0, schedule.lanes.size());
  const double worst =
      std::max({shares.blocked, shares.without_cpu, shares.overhead, idle_of(shares)});
  if (worst < 0.2) {
    return fmt::format(
        "The function's own work limits this map, since the workers computed for {} of it, so make "
        "that faster, or add CPUs.",
        percent(shares.computing));
  }
  if (worst == shares.blocked) {
    return fmt::format(
        "Waiting limits this map, since its items slept on locks, files or the network for {} of "
        "it, so remove the wait, or use more workers than CPUs.",
        percent(worst));
  }
  if (worst == shares.without_cpu) {
    return fmt::format(
        "A lack of CPUs limits this map, since the workers waited for one for {} of it, so use "
        "fewer workers or threads, or a machine that is less busy.",
        percent(worst));
  }
  if (worst == shares.overhead) {
    return fmt::format(
        "Moving items and results limits this map, since that took the workers {} of it, so give "
        "each item more work and less data.",
        percent(worst));
  }
  return on_idleness(schedule, shares);
}

}  // namespace shoal::plot
