#pragma once

#include <shoal/types.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "module.h"

// Conversions whose errors name the call and the argument, which nanobind's own do not.
namespace shoal::python {

[[noreturn]] void throw_type_error(const std::string& message);

std::int64_t to_int64(std::string_view called, std::string_view what, nb::handle value);
int to_int(std::string_view called, std::string_view what, nb::handle value);
Op to_op(std::string_view called, nb::handle value);

}  // namespace shoal::python
