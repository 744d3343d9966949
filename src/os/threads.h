#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

// What this process's threads might still do, for telling a deadlock from a long wait.
namespace shoal::os {

/// Of all threads but `blocked` and those of start_thread(), describes one that may yet run the
/// program's code, such as `thread 12 ("python")`. The workers of BLAS and OpenMP and a few known
/// service threads do not count. An alarm with a handler does.
std::optional<std::string> find_other_actor(std::span<const int> blocked);

/// Whether this thread is in a parallel region of OpenMP, whose workers then are not idle.
bool in_parallel_region();

/// Installs a function that gives the ids of further threads that have nothing to do.
/// find_other_actor() calls it on its own thread, and lets it throw.
void set_idle_threads(std::vector<int> (*idle)());

}  // namespace shoal::os
