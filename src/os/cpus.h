#pragma once

#include <vector>

namespace shoal::os {

/// The CPUs that this process may run on, in ascending order.
std::vector<int> allowed_cpus();

/// How many CPUs this process can keep busy: the allowed ones, capped by its cgroup's quota.
int usable_cpus();

}  // namespace shoal::os
