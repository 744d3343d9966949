#pragma once

#include <memory>
#include <string>

#include "comm/net/router.h"
#include "os/environment.h"

// This process's use of MPI, from loading it to finalising it.
namespace shoal::mpi {

/// The processes of a communicator.
struct Bootstrap {
  int rank = 0;
  int size = 1;
  std::string key;                       ///< Random, and the same on all.
  std::shared_ptr<comm::Router> router;  ///< Null if they are on one node.
};

/// Collective on the communicator with this handle (see plugin.h), of an MPI that is running.
Bootstrap bootstrap(int handle, comm::Timeouts timeouts);

/// Collective on all of MPI's processes. Initialises MPI if the program has not, and then also
/// finalises it at exit. `why` starts the error that says what to install.
std::shared_ptr<comm::Router> connect_world(const os::Variables& variables, const std::string& why,
                                            comm::Timeouts timeouts);

/// Ends what connect_world() has started, whatever the exit status will be. If that is to be
/// orderly, all processes must call it. Otherwise it waits for none.
void end_early(bool is_orderly);

}  // namespace shoal::mpi
