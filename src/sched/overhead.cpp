#include "sched/overhead.h"

#include <algorithm>
#include <array>

namespace shoal::sched {
namespace {

constexpr double long_enough = 0.01;
constexpr std::uint64_t large_chunk = 256;
constexpr std::uint64_t large_item = std::uint64_t{1} << 20U;

// The runs that find the trial's length also warm the pool up.
double seconds_per_item(const std::function<double(const Trial&)>& time, Trial trial,
                        std::uint64_t most_items) {
  time(trial);
  while (trial.items < most_items && time(trial) < long_enough) trial.items *= 2;
  std::array<double, 5> times{};
  for (double& each : times) each = time(trial);
  std::ranges::sort(times);
  return times[times.size() / 2] / static_cast<double>(trial.items);
}

}  // namespace

Overhead calibrate(const std::function<double(const Trial&)>& time) {
  constexpr std::uint64_t most_small = std::uint64_t{1} << 18U;
  const double single = seconds_per_item(time, {64, 1, 0}, most_small);
  const double chunked = seconds_per_item(time, {8 * large_chunk, large_chunk, 0}, most_small);
  const double heavy = seconds_per_item(time, {8, 1, large_item}, 128);
  const double per_chunk = std::max(single - chunked, 0.0) / (1 - (1.0 / large_chunk));
  return {.per_chunk = per_chunk,
          .per_item = std::max(chunked - (per_chunk / large_chunk), 0.0),
          .per_byte = std::max(heavy - single, 0.0) / large_item};
}

}  // namespace shoal::sched
