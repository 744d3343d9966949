#pragma once

#include <mpi.h>

#include "mpi/plugin.h"

namespace shoal::mpi {

/// Collective on `original`.
std::shared_ptr<Transport> make_transport(MPI_Comm original, Connection connection);

}  // namespace shoal::mpi
