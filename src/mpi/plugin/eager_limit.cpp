#include "mpi/plugin/eager_limit.h"

#include <cstdint>
#include <vector>

#include "mpi/plugin/calls.h"

namespace shoal::mpi {
namespace {

constexpr int least_limit = 2048;
constexpr int most_limit = least_limit + (128 * 1024);
constexpr int precision = 64;

enum TrialTag : std::uint8_t { trial_tag, signal_tag };

void signal(MPI_Comm comm, int to) { check(MPI_Send(nullptr, 0, MPI_BYTE, to, signal_tag, comm)); }

void await_signal(MPI_Comm comm, int from) {
  check(MPI_Recv(nullptr, 0, MPI_BYTE, from, signal_tag, comm, MPI_STATUS_IGNORE));
}

// Whether the send is over after a round trip, although no receive has been posted.
bool is_eager(MPI_Comm comm, int remote, const std::byte* data, int bytes) {
  MPI_Request request = MPI_REQUEST_NULL;
  int is_done = 0;
  check(MPI_Isend(data, bytes, MPI_BYTE, remote, trial_tag, comm, &request));
  signal(comm, remote);
  await_signal(comm, remote);
  check(MPI_Test(&request, &is_done, MPI_STATUS_IGNORE));
  signal(comm, remote);
  check(MPI_Wait(&request, MPI_STATUS_IGNORE));
  return is_done != 0;
}

void answer_trial(MPI_Comm comm, std::byte* data) {
  await_signal(comm, 0);
  signal(comm, 0);
  await_signal(comm, 0);
  check(MPI_Recv(data, most_limit, MPI_BYTE, 0, trial_tag, comm, MPI_STATUS_IGNORE));
}

}  // namespace

std::size_t find_eager_limit(MPI_Comm comm, int remote) {
  int rank = 0;
  check(MPI_Comm_rank(comm, &rank));
  int limit = least_limit;
  if (remote != 0 && (rank == 0 || rank == remote)) {
    std::vector<std::byte> data(most_limit);
    for (int step = (most_limit - least_limit) / 2; step >= precision; step /= 2) {
      if (rank != 0) answer_trial(comm, data.data());
      if (rank == 0 && is_eager(comm, remote, data.data(), limit + step)) limit += step;
    }
  }
  check(MPI_Bcast(&limit, 1, MPI_INT, 0, comm));
  return static_cast<std::size_t>(limit);
}

}  // namespace shoal::mpi
