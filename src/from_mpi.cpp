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
  const comm::Timeouts timeouts{.timeout = timeout};
  const mpi::Bootstrap met = mpi::bootstrap(handle, timeouts);
  return comm::GroupAccess::wrap(
      comm::join({.key = met.key,
                  .rank = met.rank,
                  .size = met.size,
                  .name = "mpi",
                  .timeouts = timeouts,
                  .address_map = met.router ? std::optional(comm::AddressMap::whole(met.router))
                                            : std::nullopt}));
}

}  // namespace shoal
