#pragma once

#include <string>
#include <vector>

#include "mpi/plugin.h"
#include "os/environment.h"

// Finds the MPI library that fits the program and its launcher, and the plug-in for that.
namespace shoal::mpi {

/// Whether the launcher speaks one of the protocols by which MPI finds its peers.
bool launcher_serves_mpi(const os::Variables& variables);

/// The files that load_plugin() may load as MPI. Several may be the same library.
std::vector<std::string> library_names();

/// The MPIs that have a plug-in there, of "openmpi" and "mpich".
std::vector<std::string> plugins_in(const std::string& directory);

/// Throws Error, which starts with `why` and says what to install.
Plugin& load_plugin(const os::Variables& variables, const std::string& why);

}  // namespace shoal::mpi
