#include "sched/chunks.h"

#include <algorithm>

namespace shoal::sched {
namespace {

// Taking a chunk costs one contended cache line. At this length, a few hundred workers together
// take one chunk per microsecond.
constexpr double budget_seconds = 500e-6;
constexpr double growth = 4;
constexpr double largest = 1024;
constexpr std::uint64_t stdlib_chunks_per_worker = 4;

}  // namespace

std::uint64_t stdlib_chunk(std::uint64_t items, std::uint64_t workers) {
  const std::uint64_t chunks = stdlib_chunks_per_worker * workers;
  return std::max<std::uint64_t>((items + chunks - 1) / chunks, 1);
}

std::uint64_t AdaptiveChunks::next(std::uint64_t waiting, std::uint64_t workers) const {
  return std::clamp<std::uint64_t>(waiting / (2 * workers), 1, size_);
}

void AdaptiveChunks::record(std::uint64_t items, double seconds) {
  if (items == 0) return;
  const auto done = static_cast<double>(items);
  const double trusted = std::min(std::max(done * growth, static_cast<double>(size_)), largest);
  const double fitting = seconds > 0 ? done * budget_seconds / seconds : trusted;
  size_ = static_cast<std::uint64_t>(std::clamp(fitting, 1.0, trusted));
}

}  // namespace shoal::sched
