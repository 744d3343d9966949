#include "launch/ranks.h"

#include <fmt/format.h>

#include "env/launcher.h"
#include "env/threads.h"
#include "launch/binding.h"
#include "os/cgroup.h"
#include "os/self.h"

namespace shoal::launch {
namespace {

// `values` win over those in `variables`.
os::Variables with(os::Variables variables, os::Variables values) {
  values.merge(variables);
  return values;
}

// Beside its own, shoal sets what torchrun sets, so that scripts written for that run unchanged.
os::Variables job_variables(const Job& job, int port) {
  os::Variables inherited = os::environment();
  // Python would buffer its output for a pipe, and show nothing until the end.
  inherited.emplace("PYTHONUNBUFFERED", "1");
  if (job.replace_gloo) inherited[std::string(replace_gloo_variable)] = "1";
  const std::string id = fmt::format("{:016x}", os::random_bits());
  const std::string size = std::to_string(job.ranks);
  return with(inherited, {{std::string(env::claims_variable),
                           env::claim_all(inherited, env::claimed_by_launcher)},
                          {"SHOAL_JOB", id},
                          {"SHOAL_WORLD_SIZE", size},
                          {"WORLD_SIZE", size},
                          {"LOCAL_WORLD_SIZE", size},
                          {"ROLE_WORLD_SIZE", size},
                          {"ROLE_NAME", "default"},
                          {"GROUP_RANK", "0"},
                          {"GROUP_WORLD_SIZE", "1"},
                          {"MASTER_ADDR", "127.0.0.1"},
                          {"MASTER_PORT", std::to_string(port)},
                          {"TORCHELASTIC_RUN_ID", id},
                          {"TORCHELASTIC_RESTART_COUNT", "0"},
                          {"TORCHELASTIC_MAX_RESTARTS", "0"},
                          {"TORCHELASTIC_USE_AGENT_STORE", "False"}});
}

}  // namespace

std::vector<os::Command> rank_commands(const Job& job, int port) {
  const os::Variables common = job_variables(job, port);
  const auto ranks = static_cast<std::size_t>(job.ranks);
  const std::vector<os::CpuMask> masks = job.bind ? plan_binding(os::this_topology(), job.ranks)
                                                  : std::vector(ranks, os::allowed_cpus());
  const std::optional<int> quota = os::cgroup_cpu_quota();
  std::vector<os::Command> commands;
  for (std::size_t rank = 0; rank < ranks; ++rank) {
    std::optional<int> share;
    if (ranks > 1) share = env::thread_share(masks, rank, quota);
    os::Variables own = env::plan_threads(common, std::nullopt, share).changes;
    for (const char* name : {"SHOAL_RANK", "RANK", "LOCAL_RANK", "ROLE_RANK"}) {
      own[name] = std::to_string(rank);
    }
    commands.push_back({.arguments = job.command,
                        .variables = with(common, own),
                        .keeps_input = rank == 0,
                        .cpus = job.bind ? std::optional(masks[rank]) : std::nullopt});
  }
  return commands;
}

}  // namespace shoal::launch
