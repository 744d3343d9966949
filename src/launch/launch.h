#pragma once

#include <string>
#include <vector>

#include "os/clock.h"

namespace shoal::launch {

struct Job {
  std::vector<std::string> command;
  int ranks = 1;
  os::Seconds grace{5};  ///< From asking ranks to stop until killing them.
};

/// Runs the ranks of `job` on this machine, and returns the status to exit with: that of the first
/// rank to fail, or zero. No rank or descendant of one outlives the call, or the calling process,
/// which must have a single thread.
int run(const Job& job);

}  // namespace shoal::launch
