#pragma once

#include <shoal/launcher.h>

#include <optional>
#include <string>
#include <string_view>

#include "os/environment.h"
#include "os/process.h"

namespace shoal::env {

/// Where a launcher's variables put a process.
struct Placement {
  Launcher launcher = Launcher::none;
  int rank = 0;
  int size = 1;
  int local_rank = 0;
  int local_size = 1;
  bool knows_its_node = true;  ///< If not, the two above assume that there is one node.
  bool knows_its_size = true;  ///< If not, `size` is the least that it can be, and MPI must say.
  bool knows_its_rank = true;  ///< If not, only torch.distributed can say.
  bool is_rerun =
      false;  ///< Rank 0 may be its parent, which ran the program before it had a place.
  /// The same on all ranks of a job, and on no other job's. Empty if the launcher gives nothing to
  /// make it from.
  std::string job{};
  std::string rank_variable{};
  std::string size_variable{};
  os::Variables evidence{};  ///< The variables that decided it.
  std::string hint{};        ///< Advice for a user who may have expected a job.
};

/// Reads the variables of the launcher `named`, or of the innermost one, for process `pid`.
/// Throws Error, naming the variable, if they make no sense or the named launcher is not there.
Placement detect(const os::Variables& variables, std::optional<Launcher> named, int pid,
                 os::Lineage lineage = os::own_lineage());

/// The launcher's process on this node, from which its ranks descend. It is 0 if that is outside
/// this process's container. `place` must have a launcher.
int launcher_process(const Placement& place, const os::Variables& variables);

/// Children inherit a launcher's variables, but are not the rank that those describe. This variable
/// lists the placements that are taken, and by which process.
inline constexpr std::string_view claims_variable = "SHOAL_CLAIMED";

/// The value of claims_variable with which `pid` takes every placement in `variables`.
std::string claim_all(const os::Variables& variables, int pid);

/// The `pid` with which `shoal run` takes them. Its ranks can still name an outer launcher.
inline constexpr int claimed_by_launcher = 0;
/// That of `shoal pool`, whose program is no rank at all.
inline constexpr int claimed_for_pools = -1;

}  // namespace shoal::env
