#pragma once

#include <cstdint>

namespace shoal::sched {

/// How many items of a stream may be read before their results are used: enough to keep the workers
/// busy, and fewer if items or results are large.
class ReadAhead {
 public:
  /// Counts a finished item, with the bytes of its input and its result.
  void record(std::uint64_t bytes);

  [[nodiscard]] std::uint64_t items(std::uint64_t workers, std::uint64_t chunk) const;

 private:
  std::uint64_t finished_ = 0;
  std::uint64_t recent_bytes_ = 1;  ///< The largest, fading with each later item.
};

}  // namespace shoal::sched
