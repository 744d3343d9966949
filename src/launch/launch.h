#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "os/clock.h"

namespace shoal::launch {

/// Tells the backend for torch.distributed to take the groups that ask for Gloo.
inline constexpr std::string_view replace_gloo_variable = "SHOAL_REPLACE_GLOO";

struct Job {
  std::vector<std::string> command;
  int ranks = 1;
  bool bind = false;
  bool tag = false;                     ///< Whether each line of output starts with its rank.
  std::filesystem::path log_directory;  ///< If not empty, gets a copy of each rank's output.
  std::filesystem::path trace_file;     ///< If not empty, gets a timeline of all ranks.
  os::Seconds timeout = os::forever;
  os::Seconds grace{5};       ///< From asking ranks to stop until killing them.
  bool replace_gloo = false;  ///< Whether the ranks get `replace_gloo_variable` set to 1.
};

/// Runs the ranks of `job` on this machine, and returns the status to exit with: that of the first
/// rank to fail, 124 for the timeout, or zero. If the job ends well, what the ranks started runs
/// on. Otherwise no rank or descendant of one outlives the call, or the calling process, which must
/// have a single thread.
int run(const Job& job);

}  // namespace shoal::launch
