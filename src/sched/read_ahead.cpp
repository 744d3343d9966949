#include "sched/read_ahead.h"

#include <algorithm>
#include <functional>

namespace shoal::sched {
namespace {

// For each worker.
constexpr std::uint64_t fewest_chunks = 3;
constexpr std::uint64_t furthest = 512;
constexpr std::uint64_t most_bytes = std::uint64_t{16} << 20U;

// What the parent spends on keeping a result, beside its own bytes.
constexpr std::uint64_t bytes_to_keep = 64;
// A quick reader gets as many items as it uses in a period, up to a limit, since the threads that
// read and that feed take turns with Python's lock.
constexpr double period = 0.02;
constexpr std::uint64_t furthest_if_quick = 16384;

constexpr double patience_of_reader = 0.02;
constexpr double patience_with_reader = 0.5;

}  // namespace

void ReadAhead::record(std::uint64_t bytes) {
  ++finished_;
  recent_bytes_ = std::max(bytes + bytes_to_keep, recent_bytes_ - (recent_bytes_ / 64));
}

void ReadAhead::hold(std::uint64_t place, std::uint64_t bytes) {
  held_.emplace_back(place, bytes);
  std::ranges::push_heap(held_, std::greater());
  held_bytes_ += bytes;
}

void ReadAhead::note_use(std::uint64_t used, double now) {
  for (; !held_.empty() && held_.front().first < used; held_.pop_back()) {
    held_bytes_ -= held_.front().second;
    std::ranges::pop_heap(held_, std::greater());
  }
  if (used != used_ || used_at_ == 0) used_at_ = now;
  used_ = used;
  if (now - period_start_ < period) return;
  const auto lately = static_cast<double>(used - used_by_period_);
  used_in_last_period_ = static_cast<std::uint64_t>(lately * period / (now - period_start_));
  used_by_period_ = used;
  period_start_ = now;
}

std::uint64_t ReadAhead::items(std::uint64_t workers, std::uint64_t chunk) const {
  const std::uint64_t quick = std::max(used_in_last_period_, used_ - used_by_period_);
  return std::min(most_items(workers, chunk),
                  std::max(workers * std::max(furthest, fewest_chunks * chunk),
                           std::min(quick, furthest_if_quick)));
}

std::uint64_t ReadAhead::most_items(std::uint64_t workers, std::uint64_t chunk) const {
  // Nothing is known of the sizes before the first result.
  const std::uint64_t fitting = finished_ == 0 ? 0 : most_bytes / recent_bytes_;
  return workers * std::max(fitting, fewest_chunks * chunk);
}

std::uint64_t ReadAhead::fewest_items(std::uint64_t workers, std::uint64_t chunk) {
  return workers * fewest_chunks * chunk;
}

bool ReadAhead::is_full(std::uint64_t workers, std::uint64_t chunk) const {
  return held_bytes_ > workers * most_bytes && held_.size() >= fewest_items(workers, chunk);
}

bool ReadAhead::is_stalled(double now, bool is_awaited) const {
  const std::uint64_t unused = finished_ - std::min(used_, finished_);
  if (is_awaited && unused > furthest && now - used_at_ > patience_of_reader) return true;
  return unused > 0 && now - used_at_ > patience_with_reader;
}

}  // namespace shoal::sched
