// A program that starts and ends MPI itself, without threads. The Python tests launch it.
#include <shoal/mpi.h>
#include <shoal/shoal.h>

#include <cstdio>
#include <vector>

namespace {

// Whether shoal and MPI find the same sum.
bool agree(const shoal::Group& group, MPI_Comm comm) {
  std::vector<int> ours(400000, shoal::world().rank() + group.rank());
  std::vector<int> theirs = ours;
  const shoal::Work work = group.all_reduce_async(ours);
  MPI_Allreduce(MPI_IN_PLACE, theirs.data(), static_cast<int>(theirs.size()), MPI_INT, MPI_SUM,
                comm);
  work.wait();
  return ours == theirs;
}

}  // namespace

int main() {  // NOLINT(bugprone-exception-escape): that fails the test, with the message.
  MPI_Init(nullptr, nullptr);
  const shoal::Group world = shoal::world();
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, world.rank() / 2, -world.rank(), &half);
  const shoal::Group pair = shoal::from_mpi(half);
  const bool is_right = pair.rank() == 1 - (world.rank() % 2) && agree(pair, half) &&
                        agree(world, MPI_COMM_WORLD) &&
                        agree(shoal::from_mpi(MPI_COMM_WORLD), MPI_COMM_WORLD);
  MPI_Finalize();
  std::fputs(is_right ? "done\n" : "wrong\n", stdout);
}
