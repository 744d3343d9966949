#pragma once

#include <cstdint>
#include <optional>

#include "os/fd.h"

// What the calling thread, or a process, has used so far.
namespace shoal::os {

struct Usage {
  std::uint64_t context_switches;
  std::uint64_t page_faults;
};

Usage thread_usage();

/// The CPU seconds of all threads of a process. Nothing if it has gone.
std::optional<double> cpu_seconds(int pid);
double own_cpu_seconds();
/// Those of the children that this process has waited for.
double childrens_cpu_seconds();
/// How long this thread has been ready to run without a CPU. Zero if the kernel does not say.
double seconds_without_cpu();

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
