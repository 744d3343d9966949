#pragma once

#include <shoal/grad_sync.h>

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "bindings/module.h"
#include "grad/parameters.h"

// What the bindings of GradSync and of shared means have in common.
namespace shoal::python {

/// The dtype and the shape of each gradient.
using Described = std::vector<std::pair<std::uint8_t, std::vector<std::uint64_t>>>;

std::vector<grad::Parameter> to_parameters(const Described& described);

inline GradOptions to_grad_options(std::optional<std::size_t> bucket_bytes, bool forward) {
  return {bucket_bytes, forward ? GradOrder::forward : GradOrder::backward};
}

nb::dict to_fields(const GradStats& step);

}  // namespace shoal::python
