#pragma once

#include <memory>
#include <string>

#include "comm/net/router.h"
#include "os/environment.h"

// This process's use of MPI, from loading it to finalising it.
namespace shoal::mpi {

/// The processes of a communicator.
struct Meeting {
  int rank = 0;
  int size = 1;
  std::string key;                       ///< Random, and the same on all.
  std::shared_ptr<comm::Fabric> fabric;  ///< Null if they are on one node.
};

/// Collective on the communicator with this Fortran handle, of an MPI that is running.
Meeting meet(int handle, comm::Patience patience);

/// Collective on all of MPI's processes. Initialises MPI if the program has not, and then also
/// finalises it at exit. `why` starts the error that says what to install.
std::shared_ptr<comm::Fabric> connect_world(const os::Variables& variables, const std::string& why,
                                            comm::Patience patience);

}  // namespace shoal::mpi
