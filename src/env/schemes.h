#pragma once

#include <shoal/launcher.h>

#include <array>
#include <string_view>

// The variables that each launcher sets.
namespace shoal::env {

/// Unused entries of the lists are empty.
struct Scheme {
  Launcher launcher;
  std::string_view title;
  std::array<std::string_view, 3> signs;  ///< Any of these shows that it is there.
  std::string_view rank, size, local_rank, local_size;
  std::array<std::string_view, 4> identity;
  bool local_is_optional = false;
  bool size_is_optional = false;  ///< MPI knows it.
  std::string_view node_count{};
  bool is_generic = false;  ///< Many launchers set its variables.
  /// Slurm and others set its variables too, so it counts only if it says something new.
  bool may_be_echo = false;
  /// If not, its variables serve only to refuse a job that would otherwise split into many of one.
  bool is_supported = true;
};

inline constexpr Scheme torchrun{
    .launcher = Launcher::pytorch,
    .title = "torchrun",
    .signs = {"TORCHELASTIC_RUN_ID"},
    .rank = "RANK",
    .size = "WORLD_SIZE",
    .local_rank = "LOCAL_RANK",
    .local_size = "LOCAL_WORLD_SIZE",
    .identity = {"TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "MASTER_ADDR", "MASTER_PORT"},
};

inline constexpr Scheme open_mpi{
    .launcher = Launcher::mpi,
    .title = "Open MPI",
    .signs = {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
    .rank = "OMPI_COMM_WORLD_RANK",
    .size = "OMPI_COMM_WORLD_SIZE",
    .local_rank = "OMPI_COMM_WORLD_LOCAL_RANK",
    .local_size = "OMPI_COMM_WORLD_LOCAL_SIZE",
    // Open MPI 4 can repeat a namespace, but not the other two.
    .identity = {"PMIX_NAMESPACE", "PMIX_SERVER_TMPDIR", "OMPI_MCA_orte_precondition_transports"},
};

inline constexpr Scheme mpich{
    .launcher = Launcher::mpi,
    .title = "MPICH",
    .signs = {"MPI_LOCALRANKID"},
    .rank = "PMI_RANK",
    .size = "PMI_SIZE",
    .local_rank = "MPI_LOCALRANKID",
    .local_size = "MPI_LOCALNRANKS",
    .identity = {},
};

/// With -pmi-port.
inline constexpr Scheme mpich_by_port = [] {
  Scheme scheme = mpich;
  scheme.rank = "PMI_ID";
  scheme.size_is_optional = true;
  return scheme;
}();

inline constexpr Scheme srun{
    .launcher = Launcher::slurm,
    .title = "srun",
    .signs = {"SLURM_STEP_ID", "SLURM_STEP_NUM_TASKS", "SLURM_PROCID"},
    .rank = "SLURM_PROCID",
    .size = "SLURM_STEP_NUM_TASKS",
    .local_rank = "SLURM_LOCALID",
    .local_size = "SLURM_STEP_TASKS_PER_NODE",
    .identity = {"SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT"},
};

inline constexpr Scheme shoal_run{
    .launcher = Launcher::shoal,
    .title = "shoal run",
    .signs = {"SHOAL_JOB"},
    .rank = "SHOAL_RANK",
    .size = "SHOAL_WORLD_SIZE",
    .local_rank = "SHOAL_RANK",
    .local_size = "SHOAL_WORLD_SIZE",
    .identity = {"SHOAL_JOB"},
};

/// RANK and WORLD_SIZE from the user's own script.
inline constexpr Scheme bare = [] {
  Scheme scheme = torchrun;
  scheme.title = "a launcher in torchrun's style";
  scheme.signs = {scheme.rank, scheme.size};
  scheme.local_is_optional = scheme.is_generic = true;
  return scheme;
}();

/// It gives no rank, and does not say how many each node has. On the first, the local one will do.
inline constexpr Scheme lightning = [] {
  Scheme scheme = bare;
  scheme.title = "Lightning";
  scheme.signs = {scheme.size};
  scheme.rank = scheme.local_rank;
  return scheme;
}();

inline constexpr Scheme mvapich{
    .launcher = Launcher::mpi,
    .title = "MVAPICH",
    .signs = {"MV2_COMM_WORLD_RANK"},
    .rank = "MV2_COMM_WORLD_RANK",
    .size = "MV2_COMM_WORLD_SIZE",
    .local_rank = "MV2_COMM_WORLD_LOCAL_RANK",
    .local_size = "MV2_COMM_WORLD_LOCAL_SIZE",
    .identity = {},
    .local_is_optional = true,
    .may_be_echo = true,
};

inline constexpr Scheme flux{
    .launcher = Launcher::mpi,
    .title = "Flux",
    .signs = {"FLUX_TASK_RANK"},
    .rank = "FLUX_TASK_RANK",
    .size = "FLUX_JOB_SIZE",
    .local_rank = "FLUX_TASK_LOCAL_ID",
    .local_size = {},
    // Each instance of Flux counts its jobs by itself.
    .identity = {"FLUX_JOB_ID", "FLUX_URI"},
    .local_is_optional = true,
    .node_count = "FLUX_JOB_NNODES",
    .may_be_echo = true,
};

inline constexpr Scheme pals{
    .launcher = Launcher::mpi,
    .title = "Cray's PALS",
    .signs = {"PALS_RANKID"},
    .rank = "PALS_RANKID",
    .size = "PMI_SIZE",
    .local_rank = "PALS_LOCAL_RANKID",
    .local_size = "PALS_LOCAL_SIZE",
    .identity = {"PALS_APID"},
    .size_is_optional = true,
    .may_be_echo = true,
};

inline constexpr Scheme plain_pmi = [] {
  Scheme scheme = mpich;
  scheme.title = "a PMI launcher";
  scheme.signs = {scheme.rank, scheme.size};
  scheme.local_is_optional = scheme.is_generic = scheme.may_be_echo = true;
  return scheme;
}();

/// `size` is empty if no variable gives it.
constexpr Scheme unsupported(std::string_view title, std::string_view rank, std::string_view size,
                             std::string_view job = {}) {
  return {.launcher = Launcher::none,
          .title = title,
          .signs = {rank},
          .rank = rank,
          .size = size,
          .local_rank = {},
          .local_size = {},
          .identity = {job},
          .may_be_echo = true,
          .is_supported = false};
}

/// Innermost first. `shoal run` comes late, because it claims the launchers around it: any that is
/// left unclaimed was started inside it.
inline constexpr std::array schemes{
    torchrun,
    open_mpi,
    mpich,
    mpich_by_port,
    srun,
    shoal_run,
    bare,
    lightning,
    mvapich,
    flux,
    pals,
    plain_pmi,
    unsupported("MVAPICH", "MPIRUN_RANK", "MPIRUN_NPROCS"),
    unsupported("jsrun", "JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE"),
    unsupported("horovodrun", "HOROVOD_RANK", "HOROVOD_SIZE"),
    unsupported("Cray's aprun", "ALPS_APP_PE", ""),
    // Open MPI sets its rank in a process that runs alone, and then the size too.
    unsupported("a PMIx launcher", "PMIX_RANK", "OMPI_APP_CTX_NUM_PROCS", "PMIX_NAMESPACE"),
};

}  // namespace shoal::env
