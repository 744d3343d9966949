#pragma once

#include <shoal/setup.h>

#include "os/environment.h"

namespace shoal {

/// What setup() did. The bindings need more of it than the Environment.
struct Setup {
  SetupOptions options;
  Environment environment;
  Group world;
  os::Variables changes;  ///< The variables that it set.
  int pid;
};

/// setup() itself. The result lives as long as the process.
const Setup& set_up(const SetupOptions& options);

}  // namespace shoal
