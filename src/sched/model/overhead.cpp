#include "sched/model/overhead.h"

#include <algorithm>
#include <array>

namespace shoal::sched {
namespace {

using Timer = std::function<double(const Trial&)>;

constexpr std::uint64_t large_chunk = 256;
constexpr std::uint64_t kibibyte = 1024;

// Of one worker's time. The first run only warms the pool up.
double seconds_per_item(const Timer& time, const Trial& trial) {
  std::array<double, 6> times{};
  for (double& each : times) each = time(trial);
  std::sort(times.begin() + 1, times.end());
  return times[times.size() / 2] * trial.workers / static_cast<double>(trial.items);
}

// A second worker would only sleep and be woken, since the parent cannot keep up with empty items.
Trial light_trial(const Timer& time, std::uint64_t chunksize) {
  constexpr double long_enough = 0.01;
  constexpr std::uint64_t most_items = std::uint64_t{1} << 18U;
  Trial trial{.workers = 1, .items = 16 * chunksize, .chunksize = chunksize, .bytes = 0};
  time(trial);
  while (trial.items < most_items && time(trial) < long_enough) trial.items *= 2;
  return trial;
}

// With one worker, the parent's copying runs beside the worker's. That is wrong for a pool that
// leaves the parent no CPU. The bytes are enough to come from memory, as a job's do.
Trial heavy_trial(bool fills_cpus, double item_bytes) {
  const auto bytes = static_cast<std::uint64_t>(
      item_bytes > 0 ? std::clamp<double>(item_bytes, 4 * kibibyte, 8192 * kibibyte)
                     : 256 * kibibyte);
  const std::uint64_t items = 65536 * kibibyte / bytes;
  return {.workers = fills_cpus ? 2 : 1, .items = items, .chunksize = items / 8, .bytes = bytes};
}

}  // namespace

Overhead calibrate(std::int64_t workers, int cpus, double item_bytes, const Timer& time) {
  const double single = seconds_per_item(time, light_trial(time, 1));
  const double chunked = seconds_per_item(time, light_trial(time, large_chunk));
  const double per_chunk = std::max(single - chunked, 0.0) / (1 - (1.0 / large_chunk));
  const double per_item = std::max(chunked - (per_chunk / large_chunk), 0.0);
  const Trial heavy = heavy_trial(workers >= cpus && cpus > 1, item_bytes);
  const double for_bytes =
      seconds_per_item(time, heavy) - per_item - (per_chunk / static_cast<double>(heavy.chunksize));
  return {per_chunk, per_item, std::max(for_bytes, 0.0) / static_cast<double>(heavy.bytes)};
}

}  // namespace shoal::sched
