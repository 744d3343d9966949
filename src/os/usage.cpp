#include "os/usage.h"

#include <linux/perf_event.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <ctime>

#include "os/text.h"

namespace shoal::os {

Usage thread_usage() {
  rusage used{};
  getrusage(RUSAGE_THREAD, &used);
  return {static_cast<std::uint64_t>(used.ru_nvcsw + used.ru_nivcsw),
          static_cast<std::uint64_t>(used.ru_minflt + used.ru_majflt)};
}

std::optional<double> cpu_seconds(int pid) {
  clockid_t clock = CLOCK_PROCESS_CPUTIME_ID;
  timespec used{};
  if ((pid != 0 && clock_getcpuclockid(pid, &clock) != 0) || clock_gettime(clock, &used) != 0) {
    return std::nullopt;
  }
  return static_cast<double>(used.tv_sec) + (static_cast<double>(used.tv_nsec) * 1e-9);
}

double own_cpu_seconds() { return cpu_seconds(0).value_or(0); }

double childrens_cpu_seconds() {
  rusage used{};
  getrusage(RUSAGE_CHILDREN, &used);
  return static_cast<double>(used.ru_utime.tv_sec + used.ru_stime.tv_sec) +
         (static_cast<double>(used.ru_utime.tv_usec + used.ru_stime.tv_usec) * 1e-6);
}

double seconds_without_cpu() {
  const std::string text = read_file("/proc/thread-self/schedstat").value_or("");
  const auto words = split(text);
  const auto nanoseconds = words.size() > 1 ? parse_integer<std::uint64_t>(words[1]) : 0;
  return static_cast<double>(nanoseconds.value_or(0)) * 1e-9;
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
