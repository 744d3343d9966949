#include "os/cpus.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "os/cgroup.h"
#include "os/fd.h"

namespace shoal::os {
namespace {

using KernelMask = std::array<cpu_set_t, CpuMask().size() / CPU_SETSIZE>;

// Relaxed: it publishes nothing else.
std::atomic<int> assumed_cpus = 0;

}  // namespace

CpuMask allowed_cpus(int pid) {
  KernelMask mask{};
  if (sched_getaffinity(pid != 0 ? pid : getpid(), sizeof(mask), mask.data()) != 0) {
    throw_errno("read the CPU affinity");
  }
  CpuMask cpus;
  for (std::size_t cpu = 0; cpu < cpus.size(); ++cpu) {
    cpus[cpu] = CPU_ISSET_S(cpu, sizeof(mask), mask.data());
  }
  return cpus;
}

bool bind_to(const CpuMask& cpus) {
  KernelMask mask{};
  for (std::size_t cpu = 0; cpu < cpus.size(); ++cpu) {
    if (cpus[cpu]) CPU_SET_S(cpu, sizeof(mask), mask.data());
  }
  return sched_setaffinity(0, sizeof(mask), mask.data()) == 0;
}

void assume_cpus(int count) { assumed_cpus.store(count, std::memory_order_relaxed); }

int usable_cpus() {
  if (const int assumed = assumed_cpus.load(std::memory_order_relaxed); assumed > 0) return assumed;
  const auto allowed = static_cast<int>(allowed_cpus().count());
  return std::min(allowed, cgroup_cpu_quota().value_or(allowed));
}

}  // namespace shoal::os
