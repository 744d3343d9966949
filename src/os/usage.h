#pragma once

#include <cstdint>
#include <optional>

#include "os/fd.h"

// What the calling thread has used so far.
namespace shoal::os {

struct Usage {
  std::uint64_t context_switches;
  std::uint64_t page_faults;
};

Usage thread_usage();

/// A counter of perf_event_open, for what this thread does outside the kernel.
class Counter {
 public:
  Counter(std::uint32_t type, std::uint64_t event);
  /// Those that reach memory.
  static Counter of_cache_misses();

  /// Nothing if the machine has no such counter, or refuses it.
  [[nodiscard]] std::optional<std::uint64_t> read() const;

 private:
  Fd file_;
};

}  // namespace shoal::os
