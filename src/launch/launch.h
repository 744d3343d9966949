#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "os/clock.h"

namespace shoal::launch {

struct Job {
  std::vector<std::string> command;
  int ranks = 1;
  bool bind = false;
  bool tag = false;                     ///< Whether each line of output starts with its rank.
  std::filesystem::path log_directory;  ///< If not empty, gets a copy of each rank's output.
  std::filesystem::path trace_file;     ///< If not empty, gets a timeline of all ranks.
  os::Seconds timeout = os::forever;
  os::Seconds grace{5};  ///< From asking ranks to stop until killing them.
};

/// Runs the ranks of `job` on this machine, and returns the status to exit with: that of the first
/// rank to fail, 124 for the timeout, or zero. If the job ends well, what the ranks started runs
/// on. Otherwise no rank or descendant of one outlives the call, or the calling process, which must
/// have a single thread.
int run(const Job& job);

}  // namespace shoal::launch
