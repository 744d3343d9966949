#pragma once

#include <shoal/setup.h>

#include "env/threads.h"

namespace shoal {

/// What setup() did. The bindings need more of it than the Environment.
struct Setup {
  SetupOptions options;
  Environment environment;
  Group world;
  env::ThreadPlan plan;  ///< Its changes are all the variables that were set.
  int pid;
};

/// setup() itself. The result lives as long as the process.
const Setup& set_up(const SetupOptions& options);

}  // namespace shoal
