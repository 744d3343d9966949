#pragma once

#include <cstdint>
#include <functional>

namespace shoal::sched {

/// The seconds that a pool spends beside the items' own costs.
struct Overhead {
  double per_chunk = 0;
  double per_item = 0;
  double per_byte = 0;  ///< Of an item's argument or result.
};

/// A map whose function does nothing.
struct Trial {
  int workers;
  std::uint64_t items;
  std::uint64_t chunksize;
  std::uint64_t bytes;  ///< Of each item.
};

/// Fits the overhead of a pool of `workers` on `cpus` to a few short trials. `time` runs one, and
/// returns its seconds. A byte costs more in some sizes of item than in others, so give
/// `item_bytes` if that is known, and else zero.
Overhead calibrate(std::int64_t workers, int cpus, double item_bytes,
                   const std::function<double(const Trial&)>& time);

}  // namespace shoal::sched
