#pragma once

#include <shoal/export.h>
#include <shoal/group.h>

#include <chrono>

namespace shoal {

struct SetupOptions {
  /// How long any wait of the world group, or of a group split from it, may last.
  std::chrono::duration<double> timeout{1800};
};

/// This process's place in its job.
struct Environment {
  int rank = 0;
  int world_size = 1;
};

/// Finds this process's rank and joins the world group. Later calls return the same environment.
SHOAL_API Environment setup(const SetupOptions& options = {});

/// The group of all ranks of the job, or of this process alone. Calls setup() if nobody has.
SHOAL_API Group world();

/// How many CPUs this process can keep busy, by its affinity and its cgroup's quota.
SHOAL_API int cpu_count();

}  // namespace shoal
