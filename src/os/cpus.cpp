#include "os/cpus.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "os/cgroup.h"
#include "os/fd.h"

namespace shoal::os {
namespace {

// Room for the 8,192 CPUs that Linux can be configured for; one cpu_set_t holds 1,024.
using Mask = std::array<cpu_set_t, 8>;

}  // namespace

std::vector<int> allowed_cpus() {
  Mask mask{};
  if (sched_getaffinity(getpid(), sizeof(mask), mask.data()) != 0) {
    throw_errno("read the CPU affinity");
  }
  std::vector<int> cpus;
  for (std::size_t cpu = 0; cpu < 8 * sizeof(mask); ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof(mask), mask.data())) cpus.push_back(static_cast<int>(cpu));
  }
  return cpus;
}

int usable_cpus() {
  const auto allowed = static_cast<int>(allowed_cpus().size());
  return std::min(allowed, cgroup_cpu_quota().value_or(allowed));
}

}  // namespace shoal::os
