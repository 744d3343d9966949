#pragma once

#include <string>
#include <vector>

#include "mpi/plugin.h"
#include "os/environment.h"

// Finds the MPI library that fits the program and its launcher, and the plug-in for that.
namespace shoal::mpi {

/// Whether the launcher speaks one of the protocols by which MPI finds its peers.
bool launcher_serves_mpi(const os::Variables& variables);

/// Whether it has also said where MPI can reach it.
bool launcher_listens(const os::Variables& variables);

/// False if the MPI for this launcher or its plug-in is missing, and the user has not named one.
bool may_use_mpi(const os::Variables& variables);

/// The files that load_plugin() may load as MPI. Several may be the same library.
std::vector<std::string> library_names();

/// The MPIs that have a plug-in there, of "openmpi", "mpich" and "abi".
std::vector<std::string> plugins_in(const std::string& directory);

/// Throws Error, which starts with `why` and says what to install.
Plugin& load_plugin(const os::Variables& variables, const std::string& why);

}  // namespace shoal::mpi
