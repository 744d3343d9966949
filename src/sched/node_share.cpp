#include "sched/node_share.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace shoal::sched {
namespace {

// Half of an engine's cells, so that those tasks never wait for one.
constexpr double most_held = 16384;
constexpr double most_bytes_ahead = 16 << 20;
// A few quick items say little of the rest.
constexpr double trust = 4;
// A task that waits on one node may have to be fetched back. That is not worth a smaller gain.
constexpr double least_gain = 0.02;

}  // namespace

std::vector<std::uint64_t> divide_workers(std::optional<std::uint64_t> workers,
                                          std::span<const std::uint64_t> cpus) {
  if (!workers) return {cpus.begin(), cpus.end()};
  const std::uint64_t all = std::reduce(cpus.begin(), cpus.end());
  std::vector<std::uint64_t> shares;
  std::uint64_t cpus_so_far = 0;
  std::uint64_t given = 0;
  for (const std::uint64_t each : cpus) {
    cpus_so_far += each;
    const std::uint64_t due = ((*workers * cpus_so_far) + all - 1) / all;
    shares.push_back(due - given);
    given = due;
  }
  return shares;
}

void Pace::record(double tasks, double seconds) {
  if (tasks <= 0) return;
  task_seconds_ = seen_ == 0 ? seconds / tasks : std::midpoint(task_seconds_, seconds / tasks);
  seen_ += tasks;
}

void Pace::record_bytes(std::uint64_t bytes) {
  recent_bytes_ = std::max(bytes, recent_bytes_ - (recent_bytes_ / 64));
}

void Pace::record_stall(double seconds) { task_seconds_ = std::max(task_seconds_, seconds); }

std::optional<double> Pace::task_seconds() const {
  return seen_ > 0 ? std::optional(task_seconds_) : std::nullopt;
}

std::uint64_t Pace::tasks_to_hold(std::uint64_t workers, double trip) const {
  if (seen_ == 0) return workers;
  const double each = (lead_for(trip) / std::max(task_seconds_, 1e-9)) - least_gain;
  const double ahead = std::min(
      {std::ceil(static_cast<double>(workers) * std::max(each, 0.0)), std::ceil(trust * seen_),
       std::max(most_bytes_ahead / static_cast<double>(recent_bytes_), 2.0),
       most_held - static_cast<double>(workers)});
  return workers + static_cast<std::uint64_t>(ahead);
}

double Pace::rest_with(std::uint64_t held, std::uint64_t workers, double age) const {
  const double ahead = static_cast<double>(held - workers) / static_cast<double>(workers);
  const double rest = std::min(ahead * task_seconds_ / 6, longest_rest(age));
  return rest >= 2e-3 ? rest : 0;
}

bool Swiftness::is_too_swift(std::uint64_t job, std::uint64_t finished, double now) {
  constexpr double crossing_seconds = 1e-6;
  constexpr double window = 0.01;  // Results are counted in batches.
  if (job == job_ && now - since_ < window) return verdict_;
  const double items = static_cast<double>(finished) - static_cast<double>(finished_);
  verdict_ = job == job_ && items * crossing_seconds > now - since_;
  job_ = job;
  finished_ = finished;
  since_ = now;
  return verdict_;
}

}  // namespace shoal::sched
