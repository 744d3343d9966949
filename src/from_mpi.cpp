#include <shoal/setup.h>

#include <cmath>
#include <stdexcept>

#include "comm/join.h"
#include "mpi/session.h"

namespace shoal {

Group detail::from_mpi(int handle, std::chrono::duration<double> timeout) {
  if (std::isnan(timeout.count()) || timeout.count() <= 0) {
    throw std::invalid_argument("from_mpi: timeout must be a positive number of seconds.");
  }
  const comm::Patience patience{.timeout = timeout};
  const mpi::Meeting met = mpi::meet(handle, patience);
  return comm::GroupAccess::wrap(comm::join(
      {.key = met.key,
       .rank = met.rank,
       .size = met.size,
       .name = "mpi",
       .patience = patience,
       .reach = met.fabric ? std::optional(comm::Reach::whole(met.fabric)) : std::nullopt}));
}

}  // namespace shoal
