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
  std::uint64_t items;
  std::uint64_t chunksize;
  std::uint64_t bytes;  ///< Of each item.
};

/// Fits the overhead to a few short trials. `time` runs one on a pool of one worker, and returns
/// its seconds. More workers would only wait for the parent, which real items let keep up.
Overhead calibrate(const std::function<double(const Trial&)>& time);

}  // namespace shoal::sched
