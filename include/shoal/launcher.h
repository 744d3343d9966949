#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace shoal {

/// What started a job.
enum class Launcher : std::uint8_t {
  none,     ///< Nothing: it is a single process.
  shoal,    ///< `shoal run`.
  pytorch,  ///< torchrun, or anything that sets RANK and WORLD_SIZE.
  mpi,      ///< Open MPI's mpirun or MPICH's mpiexec.
  slurm,    ///< srun.
};

namespace detail {
inline constexpr std::array<std::string_view, 5> launcher_names{"none", "shoal", "pytorch", "mpi",
                                                                "slurm"};
}

/// Such as "pytorch".
constexpr std::string_view to_string(Launcher launcher) {
  return detail::launcher_names.at(static_cast<std::size_t>(launcher));
}

}  // namespace shoal
