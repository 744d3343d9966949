#pragma once

#include <nanobind/ndarray.h>

#include <optional>

#include "bindings/module.h"

namespace shoal::python {

/// Asks PyTorch through DLPack's table of C functions, which is much quicker than through Python.
/// Gives nothing unless `value` is a real Tensor or Parameter, not of a subclass, whose memory
/// holds its values as they are. The shape and the strides last until Python next runs.
std::optional<nb::dlpack::dltensor> describe_plain_tensor(nb::handle value);

}  // namespace shoal::python
