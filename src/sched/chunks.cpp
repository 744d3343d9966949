#include "sched/chunks.h"

#include <algorithm>

namespace shoal::sched {
namespace {

constexpr double growth = 4;
constexpr double largest = 1024;
// Without it, rounding could make items that fit the budget exactly alternate between two sizes.
constexpr double slack = 1e-9;

}  // namespace

std::uint64_t naive_chunk(std::uint64_t items, std::uint64_t workers) {
  return std::max<std::uint64_t>(items / workers, 1);
}

std::uint64_t stdlib_chunk(std::uint64_t items, std::uint64_t workers, std::uint64_t factor) {
  const std::uint64_t chunks = factor * workers;
  return std::max<std::uint64_t>((items + chunks - 1) / chunks, 1);
}

std::uint64_t AdaptiveChunks::next(std::uint64_t waiting, std::uint64_t workers) const {
  return std::clamp<std::uint64_t>(waiting / (2 * workers), 1, size_);
}

void AdaptiveChunks::record(std::uint64_t items, double seconds) {
  if (items == 0) return;
  const auto done = static_cast<double>(items);
  const double trusted = std::min(std::max(done * growth, static_cast<double>(size_)), largest);
  const double fitting = seconds > 0 ? (done * budget_seconds / seconds) + slack : trusted;
  size_ = static_cast<std::uint64_t>(std::clamp(fitting, 1.0, trusted));
}

}  // namespace shoal::sched
