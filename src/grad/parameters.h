#pragma once

#include <shoal/grad_sync.h>

#include <cstdint>
#include <span>
#include <vector>

#include "comm/communicator.h"

// The checks of GradSync's arguments.
namespace shoal::grad {

struct Parameter {
  DType dtype = DType::float32;
  std::vector<std::uint64_t> shape{};
};

/// Returns their counts and dtypes. Throws std::invalid_argument for what cannot be averaged.
std::vector<ConstBuffer> check_parameters(std::span<const Parameter> params,
                                          const GradOptions& options);

/// Collective. Throws MismatchError on all ranks, naming the first thing that one has differently.
void compare_parameters(comm::Communicator& group, std::span<const Parameter> params,
                        const GradOptions& options);

}  // namespace shoal::grad
