#pragma once

#include <bitset>

namespace shoal::os {

/// A set of CPUs, with room for as many as Linux can be configured for.
using CpuMask = std::bitset<8192>;

/// The CPUs that a process, by default this one, may run on.
CpuMask allowed_cpus(int pid = 0);

/// Restricts the calling thread and its future children. Returns false if the kernel refuses.
bool bind_to(const CpuMask& cpus);

/// How many CPUs this process can keep busy: the allowed ones, capped by its cgroup's quota.
int usable_cpus();

/// Makes usable_cpus() return `count` from now on, whatever the system says.
void assume_cpus(int count);

}  // namespace shoal::os
