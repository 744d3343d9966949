#pragma once

#include <shoal/export.h>
#include <shoal/group.h>
#include <shoal/launcher.h>

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

namespace shoal {

struct SetupOptions {
  /// Whose variables to read. Without one, the innermost launcher that is there.
  std::optional<Launcher> launcher{};
  /// The limit for numeric libraries. Without one, what the user's variables say, or else this
  /// rank's share of the CPUs. A single process is then left alone.
  std::optional<int> threads{};
  /// The soft limit on open files is raised to this, as far as the hard limit allows.
  std::uint64_t open_files = 4096;
  /// How long joining, and any wait of the world group or a group split from it, may last.
  std::chrono::duration<double> timeout{1800};
};

/// This process's place in its job.
struct Environment {
  int rank = 0;
  int world_size = 1;
  int local_rank = 0;  ///< Among the ranks on this node.
  int local_size = 1;
  int node = 0;
  int node_count = 1;
  Launcher launcher = Launcher::none;
  int threads = 1;          ///< How many this process may use.
  std::string timestamp{};  ///< When rank 0 set up, such as "20261225_041500". The same on all.
};

/// Finds this process's rank, joins the world group, and limits the threads of numeric libraries.
/// It sets environment variables, so call it before other threads use those.
///
/// A later call returns the same environment. It throws std::invalid_argument if one of its options
/// is neither the default nor what is in force. A child of a rank is a job of its own, of one
/// process.
SHOAL_API Environment setup(const SetupOptions& options = {});

/// The group of all ranks of the job, or of this process alone. Calls setup() if nobody has.
SHOAL_API Group world();

/// How many CPUs this process can keep busy, by its affinity and its cgroup's quota.
SHOAL_API int cpu_count();

namespace detail {
/// Behind <shoal/mpi.h>. `handle` is the communicator as Fortran knows it.
SHOAL_API Group from_mpi(int handle, std::chrono::duration<double> timeout);
}  // namespace detail

}  // namespace shoal
