#include "sched/read_ahead.h"

#include <algorithm>

namespace shoal::sched {
namespace {

// For each worker.
constexpr std::uint64_t fewest_chunks = 3;
constexpr std::uint64_t furthest = 512;
constexpr std::uint64_t most_bytes = std::uint64_t{16} << 20U;

}  // namespace

void ReadAhead::record(std::uint64_t bytes) {
  ++finished_;
  recent_bytes_ = std::max(bytes, recent_bytes_ - (recent_bytes_ / 64));
}

std::uint64_t ReadAhead::items(std::uint64_t workers, std::uint64_t chunk) const {
  // Nothing is known of the sizes before the first result.
  const std::uint64_t fitting = finished_ == 0 ? 0 : std::min(most_bytes / recent_bytes_, furthest);
  return workers * std::max(fitting, fewest_chunks * chunk);
}

}  // namespace shoal::sched
