#include "os/usage.h"

#include <linux/perf_event.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace shoal::os {

Usage thread_usage() {
  rusage used{};
  getrusage(RUSAGE_THREAD, &used);
  return {static_cast<std::uint64_t>(used.ru_nvcsw + used.ru_nivcsw),
          static_cast<std::uint64_t>(used.ru_minflt + used.ru_majflt)};
}

Counter::Counter(std::uint32_t type, std::uint64_t event) {
  perf_event_attr wanted{};
  wanted.size = sizeof(wanted);
  wanted.type = type;
  wanted.config = event;
  // One that loses its place on the CPU then reads as nothing, and not as too little.
  wanted.pinned = 1;
  wanted.exclude_kernel = 1;
  wanted.exclude_hv = 1;
  file_ =
      Fd(static_cast<int>(syscall(SYS_perf_event_open, &wanted, 0, -1, -1, PERF_FLAG_FD_CLOEXEC)));
}

Counter Counter::of_cache_misses() { return {PERF_TYPE_HARDWARE, PERF_COUNT_HW_CACHE_MISSES}; }

std::optional<std::uint64_t> Counter::read() const {
  std::uint64_t count = 0;
  if (!file_ || ::read(file_.get(), &count, sizeof(count)) != sizeof(count)) return std::nullopt;
  return count;
}

}  // namespace shoal::os
