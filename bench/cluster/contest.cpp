// One rank of the contest with flat MPI. The arguments are the runs and then the sizes in bytes.
// Rank 0 prints a line per call: its contender, size, seconds, the bytes that left and entered the
// first node, and the bytes of shared memory that all ranks together have gained.
#include <fmt/format.h>
#include <shoal/mpi.h>
#include <shoal/shoal.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace {

using Floats = std::span<const float>;

struct Contender {
  const char* name;
  std::function<Floats()> call;
  bool sums = false;
};

// The number at `position` among those that follow `label` in a file.
double number_after(const char* path, const std::string& label, int position) {
  std::ifstream file(path);
  for (std::string word; file >> word && word != label;) {
  }
  double number = 0;
  for (int count = 0; count <= position; ++count) file >> number;
  return number;
}

// Bytes sent, received and held in shared memory, once all ranks have come here.
std::array<double, 3> counters() {
  MPI_Barrier(MPI_COMM_WORLD);
  double shared = 1024 * number_after("/proc/self/smaps_rollup", "Pss_Shmem:", 0);
  MPI_Allreduce(MPI_IN_PLACE, &shared, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  return {number_after("/proc/net/dev", "eth0:", 8), number_after("/proc/net/dev", "eth0:", 0),
          shared};
}

void measure(const Contender& contender, std::vector<float>& x, int run) {
  const shoal::Group world = shoal::world();
  const auto value = [&](std::size_t at) { return static_cast<float>((at % 1009) + run); };
  for (std::size_t at = 0; at < x.size(); ++at) {
    x[at] = contender.sums || world.rank() == 0 ? value(at) : -1;
  }
  const auto before = counters();
  MPI_Barrier(MPI_COMM_WORLD);
  double seconds = -MPI_Wtime();
  const Floats result = contender.call();
  seconds += MPI_Wtime();
  MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);

  const auto times = static_cast<float>(contender.sums ? world.size() : 1);
  for (std::size_t at = 0; at < x.size(); ++at) {
    if (result[at] == times * value(at)) continue;
    fmt::print(stderr, "{} gave a wrong result\n", contender.name);
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  const auto after = counters();
  if (world.rank() != 0 || run == 0) return;  // The first run only warms up.
  fmt::print("{},{},{},{},{},{}\n", contender.name, x.size() * sizeof(float), seconds,
             after[0] - before[0], after[1] - before[1], after[2] - before[2]);
}

void compare(std::span<char*> arguments) {
  const shoal::Environment env = shoal::setup();
  const shoal::Group world = shoal::world();
  MPI_Comm node = MPI_COMM_NULL;
  MPI_Comm leaders = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, env.node, env.rank, &node);
  MPI_Comm_split(MPI_COMM_WORLD, env.local_rank, env.rank, &leaders);

  std::vector<float> x;
  std::optional<shoal::SharedArray<const float>> shared;
  const auto broadcast_on = [&](MPI_Comm comm) -> Floats {
    MPI_Bcast(x.data(), static_cast<int>(x.size()), MPI_FLOAT, 0, comm);
    return x;
  };
  const auto take_turns = [&](std::size_t bytes, std::vector<Contender> contenders) {
    x.resize(bytes / sizeof(float));
    for (int run = 0; run <= std::stoi(arguments[1]); ++run) {
      for (const Contender& contender : contenders) {
        measure(contender, x, run);
        shared.reset();
      }
      std::ranges::rotate(contenders, contenders.begin() + 1);
    }
  };

  const std::vector<Contender> broadcasts{
      {"flat", [&] { return broadcast_on(MPI_COMM_WORLD); }},
      {"leaders",
       [&] {
         if (env.local_rank == 0) broadcast_on(leaders);
         return broadcast_on(node);
       }},
      {"broadcast",
       [&] {
         world.broadcast(x);
         return Floats(x);
       }},
      {"share", [&] { return Floats(shared.emplace(world.share(x))); }}};
  for (const char* bytes : arguments.subspan(2)) take_turns(std::stoul(bytes), broadcasts);

  const auto flat_sum = [&] {
    MPI_Allreduce(MPI_IN_PLACE, x.data(), static_cast<int>(x.size()), MPI_FLOAT, MPI_SUM,
                  MPI_COMM_WORLD);
    return Floats(x);
  };
  const auto own_sum = [&] {
    world.all_reduce(x);
    return Floats(x);
  };
  take_turns(std::size_t{16} << 20U, {{"flat_sum", flat_sum, true}, {"all_reduce", own_sum, true}});
}

}  // namespace

int main(int count, char** arguments) {
  MPI_Init(&count, &arguments);
  compare({arguments, static_cast<std::size_t>(count)});
  MPI_Finalize();
}
