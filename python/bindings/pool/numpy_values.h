#pragma once

#include <string_view>

#include "bindings/module.h"
#include "bindings/pool/format.h"
#include "os/function_ref.h"
#include "pool/shared/bytes.h"

// Small arrays and scalars in a pool's messages. Each function deals with what follows the tag.
namespace shoal::python {

/// Whether this `ndarray` is written as its bytes, within the message.
bool is_small_array(nb::handle array, Sender sender);
/// `write_dtype` is for a dtype that is not built in.
void write_array(nb::handle array, pool::Bytes& bytes,
                 os::FunctionRef<void(nb::handle)> write_dtype);
nb::object read_array(std::string_view& bytes, os::FunctionRef<nb::object()> read_dtype);

/// For NumPy's own classes of numbers and its bool.
void write_scalar(nb::handle scalar, pool::Bytes& bytes);
nb::object read_scalar(std::string_view& bytes);

}  // namespace shoal::python
