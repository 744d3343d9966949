#pragma once

#include <mpi.h>
#include <shoal/error.h>
#include <shoal/group.h>
#include <shoal/setup.h>

#include <chrono>

namespace shoal {

/// Collective on `comm`. Returns a group of its processes, with their ranks in it. The program must
/// have initialised MPI, and may free `comm` at any time. The group works until MPI is finalised.
///
/// `timeout` bounds the group's waits.
inline Group from_mpi(MPI_Comm comm,
                      std::chrono::duration<double> timeout = SetupOptions().timeout) {
  int has_started = 0;
  int has_ended = 0;
  MPI_Initialized(&has_started);
  MPI_Finalized(&has_ended);
  if (has_started == 0 || has_ended != 0) throw Error("from_mpi: MPI is not running.");
#ifdef MPI_ABI_VERSION
  return detail::from_mpi(MPI_Comm_toint(comm), timeout);
#else
  return detail::from_mpi(MPI_Comm_c2f(comm), timeout);
#endif
}

}  // namespace shoal
