#include "sweep/sweep.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <set>
#include <stdexcept>

#include "os/text.h"
#include "pool/shared/layout.h"
#include "tile/planner.h"

namespace shoal::sweep {
namespace {

constexpr std::uint64_t mebibyte = std::uint64_t{1} << 20U;
constexpr std::uint64_t usual_array = 128 * mebibyte;
constexpr std::uint64_t smallest_size = std::uint64_t{32} << 10U;
// An input, a reused output and a fresh one.
constexpr std::uint64_t arrays_per_process = 3;

std::vector<int> counts_of(const SweepOptions& options, int cpus) {
  std::set<int> counts(options.processes.begin(), options.processes.end());
  if (!counts.empty() && (*counts.begin() < 1 || *counts.rbegin() > pool::most_workers)) {
    throw std::invalid_argument(
        fmt::format("a number of processes must be from 1 to {}.", pool::most_workers));
  }
  if (counts.empty()) {
    // Half of the CPUs, since the other half may be the cores' second threads.
    const int half = std::max(cpus / 2, 1);
    for (const double power : {0.25, 0.5, 0.75}) {
      counts.insert(static_cast<int>(
          std::bit_floor(static_cast<unsigned>(std::lround(std::pow(half, power))))));
    }
    counts.insert({half, std::min(cpus, pool::most_workers)});
  }
  counts.insert(1);  // The others are compared with it.
  return {counts.begin(), counts.end()};
}

void add_rows(Sweep& sweep, Varied varied, Scaling scaling, std::uint64_t size) {
  constexpr std::uint64_t line = 64;
  for (const Kernel kernel : {Kernel::reused, Kernel::fresh}) {
    for (const int processes : sweep.processes) {
      const std::uint64_t whole = varied == Varied::tile ? sweep.array_bytes : size;
      const auto parts = static_cast<std::uint64_t>(scaling == Scaling::weak ? 1 : processes);
      const std::uint64_t own = whole / parts / line * line;
      const std::uint64_t tile = varied == Varied::tile ? size : own;
      if (tile > 0 && tile <= own)
        sweep.rows.push_back({varied, scaling, size, {processes, kernel, own, tile}});
    }
  }
}

Sample median_of(std::vector<Sample> samples) {
  std::ranges::sort(samples, {}, &Sample::speed);
  Sample median = samples[samples.size() / 2];
  // A short run holds only a few of these.
  median.switches = 0;
  for (const Sample& each : samples)
    median.switches += each.switches / static_cast<double>(samples.size());
  return median;
}

Load reading_load(const Sweep& sweep, int processes) {
  return {processes, Kernel::read, sweep.held_bytes, mebibyte};
}

Load compute_load(int processes) { return {processes, Kernel::compute, mebibyte, mebibyte}; }

}  // namespace

void summarise(Sweep& sweep, os::FunctionRef<Sample(const Load&)> median) {
  for (Row& row : sweep.rows) row.sample = median(row.load);
  for (const int processes : sweep.processes) {
    sweep.compute_slowdown[processes] =
        median(compute_load(1)).speed / median(compute_load(processes)).speed;
  }
  const int all = sweep.processes.back();
  sweep.memory_limit = median(reading_load(sweep, all)).speed * all;
}

Sweep plan_sweep(const SweepOptions& options, const os::Topology& topology, int cpus,
                 std::uint64_t memory) {
  const std::vector<int> processes = counts_of(options, cpus);
  const auto most = static_cast<std::uint64_t>(processes.back());
  const std::uint64_t room = memory / 2 / most / arrays_per_process;
  const std::uint64_t bytes =
      options.array_bytes.value_or(std::clamp(std::bit_floor(room), mebibyte, usual_array));
  if (bytes < mebibyte) throw std::invalid_argument("the array must have at least 1 MiB.");
  if (bytes > room) {
    throw std::invalid_argument(fmt::format(
        "{} processes with arrays of {} need more than half of the {} of memory that is available.",
        most, os::format_bytes(static_cast<double>(bytes)),
        os::format_bytes(static_cast<double>(memory))));
  }
  const std::uint64_t beyond_caches = 8 * tile::last_level_bytes(topology) / most;
  Sweep sweep{processes, bytes, std::clamp(beyond_caches, bytes, room), {}};
  std::vector<std::uint64_t> sizes;
  for (std::uint64_t size = smallest_size; size < bytes; size *= 4) sizes.push_back(size);
  sizes.push_back(bytes);
  for (const Varied varied : {Varied::tile, Varied::array}) {
    for (const Scaling scaling : {Scaling::weak, Scaling::strong}) {
      for (const std::uint64_t size : sizes) add_rows(sweep, varied, scaling, size);
    }
  }
  return sweep;
}

// Each round visits every load, so that a machine whose speed drifts slows them all alike.
void run_sweep(Sweep& sweep, const os::Topology& topology, os::Seconds duration,
               const std::function<void(double)>& progress) {
  const double start = os::now();
  std::map<Load, std::vector<Sample>> samples;
  for (const Row& row : sweep.rows) samples[row.load];
  for (const int processes : sweep.processes) samples[compute_load(processes)];
  samples[reading_load(sweep, sweep.processes.back())];
  const auto loads = static_cast<double>(samples.size());
  const os::Seconds each =
      std::clamp(duration / (8 * loads), os::Seconds(1e-3), os::Seconds(0.025));

  LoadRunner runner(topology, sweep.processes.back(), sweep.held_bytes);
  for (double runs = 0;;) {
    for (auto& [load, taken] : samples) {
      const double share = (os::now() - start) / duration.count();
      if (share >= 1 && sweep.rounds > 0)
        return summarise(sweep, [&](const Load& wanted) { return median_of(samples.at(wanted)); });
      progress(std::min(share, runs++ / loads));
      taken.push_back(runner.run(load, each));
    }
    ++sweep.rounds;
  }
}

Advice advise(const Sweep& sweep, const os::Topology& topology) {
  std::vector<Row> rows = sweep.rows;
  std::erase_if(rows, [](const Row& row) {
    return row.varied != Varied::tile || row.scaling != Scaling::strong ||
           row.load.kernel != Kernel::reused;
  });
  const auto within = [&](double share) {
    const double least = share * std::ranges::max(rows, {}, &Row::throughput).throughput();
    std::vector<Row> good = rows;
    std::erase_if(good, [&](const Row& row) { return row.throughput() < least; });
    return good;
  };
  const int processes = std::ranges::min(within(0.95), {}, &Row::load).load.processes;
  std::erase_if(rows, [&](const Row& row) { return row.load.processes != processes; });
  const std::uint64_t limit = tile::propose(topology, processes).limit;
  std::uint64_t tile = 0;
  // NumPy pays more for each tile than this loop does, so a larger one gets more slack.
  for (const Row& row : within(0.85)) {
    if (tile == 0 || row.size <= limit) tile = row.size;
  }
  return {tile, processes};
}

}  // namespace shoal::sweep
