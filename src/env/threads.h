#pragma once

#include <optional>

#include "os/environment.h"

namespace shoal::env {

/// An equal share of `cpus` among `ranks`, and at least 1.
int thread_share(int cpus, int ranks);

/// The variables to add to `variables` so that numeric libraries, when they load, start `threads`
/// threads. What the user has set stays, and the rest follow it instead of `threads`.
os::Variables missing_thread_limits(const os::Variables& variables, int threads);

}  // namespace shoal::env
