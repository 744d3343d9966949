#pragma once

#include <vector>

#include "launch/launch.h"
#include "os/child.h"

namespace shoal::launch {

/// How to start each rank of `job` on this machine, except for its output. `port` is for PyTorch.
std::vector<os::Command> rank_commands(const Job& job, int port);

}  // namespace shoal::launch
