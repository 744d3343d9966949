#pragma once

#include <shoal/types.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "bindings/module.h"

// Conversions whose errors name the call and the argument, which nanobind's own do not.
namespace shoal::python {

[[noreturn]] void throw_type_error(const std::string& message);

std::int64_t to_int64(std::string_view called, std::string_view what, nb::handle value);
int to_int(std::string_view called, std::string_view what, nb::handle value);
Op to_op(std::string_view called, nb::handle value);

/// An argument that counts as Python's `if` takes it. A `bool` would refuse 0, 1 and None.
struct Truth {
  bool holds;
  operator bool() const { return holds; }
};

}  // namespace shoal::python

template <>
struct nanobind::detail::type_caster<shoal::python::Truth> {
  NB_TYPE_CASTER(shoal::python::Truth, const_name("object"))  // NOLINT: nanobind's own code.

  bool from_python(handle source, std::uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    const int truth = PyObject_IsTrue(source.ptr());
    if (truth < 0) PyErr_Clear();
    value.holds = truth > 0;
    return truth >= 0;
  }
};
