#pragma once

#include <mpi.h>

#include <cstddef>

namespace shoal::mpi {

/// The largest message that MPI sends from rank 0 to rank `remote` without asking that first. It is
/// tried out, since each MPI and each network has its own. Collective. With a `remote` of 0, or
/// where even small messages wait, it is a few kilobytes.
std::size_t find_eager_limit(MPI_Comm comm, int remote);

}  // namespace shoal::mpi
