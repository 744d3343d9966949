#include "grad/tuner.h"

#include <algorithm>

namespace shoal::grad {
namespace {

constexpr std::size_t smallest_bucket = std::size_t{64} * 1024;
constexpr std::size_t largest_bucket = std::size_t{16} * 1024 * 1024;

// Doubles with each heat: those that are left are closer, and take more steps to tell apart.
constexpr std::size_t first_samples = 3;

// Disturbances only ever add time, so the faster half of the samples says most about a plan.
double typical(std::vector<double> seconds) {
  std::ranges::sort(seconds);
  seconds.resize((seconds.size() + 1) / 2);
  double sum = 0;
  for (const double each : seconds) sum += each;
  return sum / static_cast<double>(seconds.size());
}

}  // namespace

Tuner::Tuner(std::size_t total_bytes, std::optional<std::size_t> bucket_bytes)
    : samples_wanted_(first_samples) {
  if (bucket_bytes) {
    entrants_.push_back({{*bucket_bytes, true}});
    return;
  }
  std::size_t size = smallest_bucket;
  for (; size < std::min(total_bytes, largest_bucket); size *= 4)
    entrants_.push_back({{size, true}});
  entrants_.push_back({{size, true}});
  // When nothing moves before the wait, smaller buckets only add calls.
  entrants_.push_back({{size, false}});
}

Plan Tuner::next() { return entrants_[turn_++ % entrants_.size()].plan; }

void Tuner::record(Plan plan, double seconds) {
  const auto entrant = std::ranges::find(entrants_, plan, &Entrant::plan);
  if (settled() || entrant == entrants_.end()) return;
  entrant->seconds.push_back(seconds);
  const auto has_run = [&](const Entrant& each) { return each.seconds.size() >= samples_wanted_; };
  if (!std::ranges::all_of(entrants_, has_run)) return;
  std::ranges::sort(entrants_, {}, [](const Entrant& each) { return typical(each.seconds); });
  entrants_.resize((entrants_.size() + 1) / 2);
  samples_wanted_ *= 2;
}

}  // namespace shoal::grad
