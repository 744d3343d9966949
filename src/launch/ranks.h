#pragma once

#include <vector>

#include "launch/launch.h"
#include "os/child.h"

namespace shoal::launch {

/// How to start each rank of `job` on this machine.
std::vector<os::Command> rank_commands(const Job& job);

}  // namespace shoal::launch
