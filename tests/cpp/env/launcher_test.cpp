#include "env/launcher.h"

#include <fmt/format.h>

#include "os/text.h"
#include "support/ranks.h"

namespace shoal::test {
namespace {

constexpr int own_pid = 100;

constexpr const char* torchrun =
    " TORCHELASTIC_RUN_ID=none RANK=5 WORLD_SIZE=8 LOCAL_RANK=1 LOCAL_WORLD_SIZE=4 MASTER_PORT=1 ";
constexpr const char* open_mpi =
    " OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=6 OMPI_COMM_WORLD_LOCAL_RANK=0 "
    "OMPI_COMM_WORLD_LOCAL_SIZE=3 PMIX_NAMESPACE=n ";
constexpr const char* mpich = " PMI_RANK=1 PMI_SIZE=2 MPI_LOCALRANKID=1 MPI_LOCALNRANKS=2 ";
constexpr const char* batch = " SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_NTASKS=8 ";
constexpr const char* srun =
    " SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_PROCID=6 SLURM_STEP_NUM_TASKS=7 SLURM_LOCALID=0 "
    "SLURM_NODEID=3 SLURM_STEP_TASKS_PER_NODE=2(x3),1 ";
constexpr const char* shoal_run =
    " SHOAL_JOB=j SHOAL_RANK=3 SHOAL_WORLD_SIZE=4 TORCHELASTIC_RUN_ID=j RANK=3 WORLD_SIZE=4 "
    "LOCAL_RANK=3 LOCAL_WORLD_SIZE=4 ";
constexpr const char* mpich_by_port = " PMI_PORT=a:1 PMI_ID=0 MPI_LOCALRANKID=0 MPI_LOCALNRANKS=1 ";
constexpr const char* mvapich =
    " MV2_COMM_WORLD_RANK=3 MV2_COMM_WORLD_SIZE=4 MV2_COMM_WORLD_LOCAL_RANK=1 "
    "MV2_COMM_WORLD_LOCAL_SIZE=2 ";
constexpr const char* flux =
    " FLUX_TASK_RANK=2 FLUX_JOB_SIZE=3 FLUX_TASK_LOCAL_ID=0 FLUX_JOB_ID=f ";
constexpr const char* pals = " PALS_RANKID=5 PALS_LOCAL_RANKID=1 PALS_LOCAL_SIZE=4 PALS_APID=p ";
constexpr const char* lightning = " WORLD_SIZE=2 LOCAL_RANK=1 NODE_RANK=0 MASTER_PORT=1 ";

// Later settings win.
os::Variables parse(const std::vector<std::string>& lists, os::Variables variables = {}) {
  for (const std::string& list : lists) {
    for (const std::string_view setting : os::split(list)) {
      const std::size_t equals = setting.find('=');
      variables[std::string(setting.substr(0, equals))] = setting.substr(equals + 1);
    }
  }
  return variables;
}

os::Variables claimed(os::Variables variables, int owner) {
  variables[std::string(env::claims_variable)] = env::claim_all(variables, owner);
  return variables;
}

std::string detected(const os::Variables& variables, std::optional<Launcher> named = {}) {
  const env::Placement place = env::detect(variables, named, own_pid);
  return fmt::format("{} {}/{} {}/{}", to_string(place.launcher), place.rank, place.size,
                     place.local_rank, place.local_size);
}

TEST(Detection, every_field_comes_from_the_innermost_launcher) {
  const std::vector<std::pair<std::vector<std::string>, std::string>> table{
      {{}, "none 0/1 0/1"},
      {{torchrun}, "pytorch 5/8 1/4"},
      {{open_mpi}, "mpi 2/6 0/3"},
      {{mpich}, "mpi 1/2 1/2"},
      {{srun}, "slurm 6/7 0/1"},
      {{srun, "SLURM_NODEID=2"}, "slurm 6/7 0/2"},
      {{srun, "PMI_RANK=6 PMI_SIZE=7"}, "slurm 6/7 0/1"},
      {{shoal_run}, "shoal 3/4 3/4"},
      {{"RANK=1 WORLD_SIZE=3"}, "pytorch 1/3 1/3"},
      {{"RANK= WORLD_SIZE="}, "none 0/1 0/1"},
      {{batch}, "none 0/1 0/1"},
      {{srun, "SLURM_STEP_ID=4294967290"}, "none 0/1 0/1"},
      {{srun, torchrun}, "pytorch 5/8 1/4"},
      {{srun, open_mpi}, "mpi 2/6 0/3"},
      {{srun, mpich}, "mpi 1/2 1/2"},
      {{open_mpi, "RANK=0 WORLD_SIZE=1"}, "mpi 2/6 0/3"},
      {{shoal_run, torchrun}, "pytorch 5/8 1/4"},
      {{shoal_run, "RANK=0"}, "pytorch 0/4 3/4"},
      {{shoal_run, open_mpi}, "mpi 2/6 0/3"},
      {{mvapich}, "mpi 3/4 1/2"},
      {{flux, "PMI_RANK=2 PMI_SIZE=3"}, "mpi 2/3 0/3"},
      {{batch, pals, "PMIX_RANK=5 PMI_SIZE=8"}, "mpi 5/8 1/4"},
      {{srun, pals, "PALS_RANKID=6"}, "slurm 6/7 0/1"},
      {{pals, "RANK=5 WORLD_SIZE=8"}, "pytorch 5/8 5/8"},
      {{"PMI_RANK=1 PMI_SIZE=2"}, "mpi 1/2 1/2"},
      {{lightning}, "pytorch 1/2 1/2"},
  };
  for (const auto& [lists, expected] : table) EXPECT_EQ(detected(parse(lists)), expected);
}

constexpr const char* one_task =
    " SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 SLURM_NODEID=0 SLURM_STEP_TASKS_PER_NODE=1 ";
constexpr const char* one_of_open_mpi =
    " OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=1 OMPI_COMM_WORLD_LOCAL_SIZE=1 ";

TEST(Detection, ranks_that_a_job_of_one_has_started_form_their_own_job) {
  const std::vector<std::pair<std::vector<std::string>, std::string>> table{
      {{srun, one_task, "RANK=0 WORLD_SIZE=2"}, "pytorch 0/2 0/2"},
      {{srun, one_task, "RANK=1 WORLD_SIZE=2 PMIX_RANK=0"}, "pytorch 1/2 1/2"},
      {{open_mpi, one_of_open_mpi, "RANK=1 WORLD_SIZE=2"}, "pytorch 1/2 1/2"},
      {{srun, one_task, shoal_run}, "slurm 0/1 0/1"},
      {{srun, one_task, "RANK=0 WORLD_SIZE=1 PMIX_RANK=0 PMI_RANK=0 PMI_SIZE=1"}, "slurm 0/1 0/1"},
      // Each task of the outer launcher runs a job of its own.
      {{srun, "PMI_RANK=6 PMI_SIZE=7", open_mpi, one_of_open_mpi}, "mpi 0/1 0/1"},
      {{srun, one_task, "PMI_RANK=0 PMI_SIZE=2"}, "mpi 0/2 0/2"},
      {{srun, one_task, flux}, "mpi 2/3 0/3"},
      {{"PALS_RANKID=3 RANK=0 WORLD_SIZE=1"}, "pytorch 0/1 0/1"},
  };
  for (const auto& [lists, expected] : table) EXPECT_EQ(detected(parse(lists)), expected);
  EXPECT_THAT([&] { detected(parse({srun, one_task, "WORLD_SIZE=2"})); },
              throws<Error>("RANK is not set"));
}

TEST(Detection, what_the_variables_leave_open_is_marked) {
  const auto known = [](const std::vector<std::string>& lists) {
    const env::Placement place = env::detect(parse(lists), {}, own_pid);
    return fmt::format("{}{}{}", place.knows_its_rank ? "rank " : "",
                       place.knows_its_size ? "size " : "", place.knows_its_node ? "node" : "");
  };
  EXPECT_EQ(known({mvapich}), "rank size node");
  EXPECT_EQ(known({pals}), "rank node");
  EXPECT_EQ(known({mpich_by_port}), "rank node");
  EXPECT_EQ(known({flux, "FLUX_JOB_NNODES=1"}), "rank size node");
  EXPECT_EQ(known({flux, "FLUX_JOB_NNODES=2"}), "rank size ");
  EXPECT_EQ(known({lightning, "NODE_RANK=1"}), "size ");
}

TEST(Detection, a_command_in_slurms_interactive_shell_is_alone_but_a_step_from_there_is_not) {
  const os::Variables shell =
      parse({srun, "SLURM_PROCID=0 SLURM_PTY_PORT=9 SLURM_TASK_PID=50 PMI_RANK=0 PMI_SIZE=7"});
  const env::Placement command = env::detect(shell, {}, own_pid, {.group = own_pid, .session = 50});
  EXPECT_EQ(command.size, 1);
  EXPECT_THAT(command.hint, testing::HasSubstr("srun"));
  EXPECT_EQ(env::detect(shell, {}, own_pid, {.group = 50, .session = 50}).size, 7);
  EXPECT_EQ(env::detect(shell, {}, own_pid, {.group = own_pid, .session = 40}).size, 7);
  EXPECT_EQ(env::detect(parse({mpich}, shell), {}, own_pid, {.group = own_pid, .session = 50}).size,
            2);
}

TEST(Detection, a_launcher_that_cannot_be_read_is_refused_by_name) {
  const std::vector<std::pair<std::vector<std::string>, std::string>> table{
      {{"PMIX_RANK=0"}, "PMIX_RANK=0"},
      {{"PMIX_RANK=0 PALS_RANKID=0"}, "PALS_RANKID=0"},
      {{batch, "PALS_RANKID=0"}, "PALS_RANKID=0"},
      {{"MV2_COMM_WORLD_RANK=0"}, "MV2_COMM_WORLD_RANK=0"},
      {{srun, one_task, "HOROVOD_RANK=0 HOROVOD_SIZE=2"}, "HOROVOD_RANK=0"},
      {{srun, one_task, "PMIX_RANK=1"}, "PMIX_RANK=1"},
  };
  for (const auto& row : table) {
    const os::Variables variables = parse(row.first);
    EXPECT_THAT([&] { detected(variables); }, throws<Error>(row.second));
    EXPECT_EQ(detected(variables, Launcher::none), "none 0/1 0/1");
    EXPECT_EQ(detected(claimed(variables, own_pid + 1)), "none 0/1 0/1");
    EXPECT_EQ(detected(parse({"RANK=1 WORLD_SIZE=3"}, variables)), "pytorch 1/3 1/3");
  }
  for (const char* alone : {"HOROVOD_RANK=0 HOROVOD_SIZE=1", "PMIX_RANK=0 OMPI_APP_CTX_NUM_PROCS=1",
                            "PMIX_RANK=0 SLURM_PROCID=0 SLURM_STEP_ID=4294967290"}) {
    EXPECT_EQ(detected(parse({alone})), "none 0/1 0/1");
  }
}

TEST(Detection, a_named_launcher_wins) {
  const os::Variables nested = parse({srun, torchrun});
  EXPECT_EQ(detected(nested, Launcher::slurm), "slurm 6/7 0/1");
  EXPECT_EQ(detected(nested, Launcher::none), "none 0/1 0/1");
  EXPECT_EQ(detected(parse({shoal_run}), Launcher::pytorch), "pytorch 3/4 3/4");
  EXPECT_THAT([&] { detected(nested, Launcher::mpi); },
              throws<Error>("OMPI_COMM_WORLD_RANK or PMI_RANK"));
  EXPECT_THAT([&] { detected(parse({batch}), Launcher::slurm); },
              throws<Error>("SLURM_STEP_NUM_TASKS"));
}

TEST(Detection, shoal_run_hides_the_launchers_around_it) {
  const os::Variables outer = claimed(parse({srun, open_mpi}), env::claimed_by_launcher);
  EXPECT_EQ(detected(parse({shoal_run}, outer)), "shoal 3/4 3/4");
}

TEST(Detection, a_child_is_not_its_parents_rank_but_may_start_a_job) {
  for (const char* launcher : {torchrun, open_mpi, mpich, mpich_by_port, shoal_run}) {
    const os::Variables parents = parse({srun, launcher});
    EXPECT_EQ(detected(claimed(parents, own_pid + 1)), "none 0/1 0/1");
    EXPECT_EQ(detected(claimed(parents, own_pid + 1), Launcher::slurm), "none 0/1 0/1");
    EXPECT_EQ(detected(claimed(parents, own_pid)), detected(parents)) << "after exec";
    EXPECT_EQ(detected(parse({open_mpi, "PMIX_NAMESPACE=inner"}, claimed(parents, own_pid + 1))),
              "mpi 2/6 0/3");
  }
}

TEST(Detection, a_claim_stays_apart_from_whatever_the_variable_held) {
  const os::Variables parents = parse({mpich, "SHOAL_CLAIMED=other:"});
  EXPECT_EQ(detected(claimed(parents, own_pid + 1)), "none 0/1 0/1");
}

TEST(Detection, a_child_is_not_the_rank_that_its_parent_exported_later) {
  const os::Variables parents = claimed(parse({mpich}), own_pid + 1);
  EXPECT_EQ(detected(parse({"RANK=1 WORLD_SIZE=2 MASTER_PORT=5"}, parents)), "none 0/1 0/1");
  EXPECT_EQ(detected(parse({"RANK=5 WORLD_SIZE=8"}, claimed(parse({pals}), own_pid + 1))),
            "none 0/1 0/1");
}

TEST(Detection, jobs_are_told_apart_and_their_ranks_are_not) {
  const auto job = [](const std::vector<std::string>& lists) {
    return env::detect(parse(lists), {}, own_pid).job;
  };
  EXPECT_EQ(job({torchrun}), job({torchrun, "RANK=4 LOCAL_RANK=0"}));
  EXPECT_NE(job({torchrun}), job({torchrun, "MASTER_PORT=2"}));
  EXPECT_NE(job({torchrun}), job({torchrun, "TORCHELASTIC_RESTART_COUNT=1"}));
  EXPECT_NE(job({srun}), job({srun, "SLURM_STEP_ID=1"}));
}

TEST(Detection, a_batch_script_without_srun_gets_a_hint) {
  EXPECT_THAT(env::detect(parse({batch}), {}, own_pid).hint, testing::HasSubstr("srun"));
  EXPECT_EQ(env::detect(parse({batch, "SLURM_NTASKS=1"}), {}, own_pid).hint, "");
}

TEST(Detection, a_bad_environment_names_its_variable) {
  const std::vector<std::pair<std::vector<std::string>, std::string>> table{
      {{"RANK=2 WORLD_SIZE=2"}, "RANK=2 must be below WORLD_SIZE=2"},
      {{"RANK=one WORLD_SIZE=2"}, "RANK=one must be a whole number"},
      {{"RANK=-1 WORLD_SIZE=2"}, "RANK=-1"},
      {{"RANK=0 WORLD_SIZE=0"}, "WORLD_SIZE=0"},
      {{"RANK=0 WORLD_SIZE=99999999999"}, "WORLD_SIZE=99999999999"},
      {{"RANK=0"}, "WORLD_SIZE is not set, although RANK=0"},
      {{"OMPI_COMM_WORLD_SIZE=2"}, "OMPI_COMM_WORLD_RANK is not set"},
      {{"SLURM_PROCID=1 SLURM_NTASKS=2"}, "SLURM_STEP_NUM_TASKS is not set"},
      {{"PMI_RANK=0"}, "PMI_SIZE is not set"},
      {{torchrun, "LOCAL_RANK="}, "LOCAL_RANK is not set"},
      {{torchrun, "LOCAL_RANK=4"}, "LOCAL_RANK=4 must be below LOCAL_WORLD_SIZE=4"},
      {{torchrun, "LOCAL_WORLD_SIZE=9"}, "LOCAL_WORLD_SIZE=9 must not exceed WORLD_SIZE=8"},
      {{srun, "SLURM_NODEID=4"}, "has no number of tasks for SLURM_NODEID=4"},
      {{srun, "SLURM_STEP_TASKS_PER_NODE=2(y3)"}, "SLURM_STEP_TASKS_PER_NODE=2(y3)"},
  };
  for (const auto& row : table)
    EXPECT_THAT([&] { detected(parse(row.first)); }, throws<Error>(row.second));
}

}  // namespace
}  // namespace shoal::test
