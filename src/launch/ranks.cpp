#include "launch/ranks.h"

#include <fmt/format.h>

#include "env/threads.h"
#include "os/cpus.h"
#include "os/self.h"

namespace shoal::launch {

std::vector<os::Command> rank_commands(const Job& job) {
  os::Variables common = os::environment();
  common["SHOAL_JOB"] = fmt::format("{:016x}", os::random_bits());
  common["SHOAL_WORLD_SIZE"] = std::to_string(job.ranks);
  if (job.ranks > 1) {
    common.merge(
        env::missing_thread_limits(common, env::thread_share(os::usable_cpus(), job.ranks)));
  }
  std::vector<os::Command> commands;
  for (int rank = 0; rank < job.ranks; ++rank) {
    commands.push_back({.arguments = job.command, .variables = common, .keeps_input = rank == 0});
    commands.back().variables["SHOAL_RANK"] = std::to_string(rank);
  }
  return commands;
}

}  // namespace shoal::launch
