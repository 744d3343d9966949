#include "grad/tuner.h"

#include <algorithm>

namespace shoal::grad {
namespace {

constexpr std::size_t smallest_bucket = std::size_t{64} * 1024;
constexpr std::size_t largest_bucket = std::size_t{16} * 1024 * 1024;

// Later heats are longer: the plans that are left are closer, and take more steps to tell apart.
constexpr std::size_t first_laps = 3;

// Background work can save at most the time that a step waits without it. Below this share of the
// step, noise is likelier to pick a worse plan than a better one.
constexpr double worth_hiding = 0.04;

template <class Value>
double median(std::size_t count, const Value& value) {
  std::vector<double> values;
  for (std::size_t index = 0; index < count; ++index) values.push_back(value(index));
  std::ranges::sort(values);
  return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

}  // namespace

Tuner::Tuner(std::size_t total_bytes, std::optional<std::size_t> bucket_bytes) : laps_(first_laps) {
  if (bucket_bytes) {
    entrants_.push_back({{*bucket_bytes, true}});
    return;
  }
  std::size_t size = smallest_bucket;
  for (; size < std::min(total_bytes, largest_bucket); size *= 4) {
    entrants_.push_back({{size, true}});
  }
  entrants_.push_back({{size, true}});
  // When nothing moves before the wait, smaller buckets only add calls.
  entrants_.push_back({{size, false}});
}

Plan Tuner::next() { return entrants_[turn_++ % entrants_.size()].plan; }

void Tuner::record(Plan plan, Timing timing) {
  const auto entrant = std::ranges::find(entrants_, plan, &Entrant::plan);
  if (settled() || entrant == entrants_.end()) return;
  entrant->timings.push_back(timing);
  const auto has_run = [&](const Entrant& each) { return each.timings.size() >= laps_; };
  if (std::ranges::all_of(entrants_, has_run)) end_heat();
}

void Tuner::end_heat() {
  for (Entrant& entrant : entrants_) {
    const std::vector<Timing>& own = entrant.timings;
    const auto share_waited = [&](std::size_t lap) { return own[lap].waiting / own[lap].step; };
    if (!entrant.plan.background && median(laps_, share_waited) < worth_hiding) {
      entrants_ = {{entrant.plan}};
      return;
    }
    entrant.score = median(laps_, [&](std::size_t lap) {
      const auto step_of = [&](std::size_t other) { return entrants_[other].timings[lap].step; };
      return own[lap].step - median(entrants_.size(), step_of);
    });
  }
  std::ranges::sort(entrants_, {}, &Entrant::score);
  entrants_.resize((entrants_.size() + 1) / 2);
  for (Entrant& entrant : entrants_) entrant.timings.clear();
  laps_ += 2;
}

}  // namespace shoal::grad
