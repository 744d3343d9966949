#include "bindings/arguments.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <stdexcept>
#include <utility>

#include "kernels/dtype.h"

namespace shoal::python {
namespace {

[[noreturn]] void out_of_range(std::string_view called, std::string_view what, nb::handle value) {
  throw std::invalid_argument(
      fmt::format("{}: {} {} is out of range.", called, what, nb::str(value).c_str()));
}

}  // namespace

void throw_type_error(const std::string& message) { throw nb::type_error(message.c_str()); }

std::int64_t to_int64(std::string_view called, std::string_view what, nb::handle value) {
  if (PyIndex_Check(value.ptr()) == 0) {
    throw_type_error(fmt::format("{}: {} must be an integer, not {}.", called, what,
                                 Py_TYPE(value.ptr())->tp_name));
  }
  int overflow = 0;
  const std::int64_t number = PyLong_AsLongLongAndOverflow(value.ptr(), &overflow);
  if (overflow != 0) out_of_range(called, what, value);
  if (number == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  return number;
}

int to_int(std::string_view called, std::string_view what, nb::handle value) {
  const std::int64_t number = to_int64(called, what, value);
  if (!std::in_range<int>(number)) out_of_range(called, what, value);
  return static_cast<int>(number);
}

Op to_op(std::string_view called, nb::handle value) {
  const bool is_text = PyUnicode_Check(value.ptr());
  if (is_text) {
    if (const auto op = kernels::op_named(nb::borrow<nb::str>(value).c_str())) return *op;
  }
  const std::string message =
      fmt::format("{}: op must be one of \"{}\", not {}.", called,
                  fmt::join(kernels::op_names, "\", \""), nb::repr(value).c_str());
  if (is_text) throw std::invalid_argument(message);
  throw_type_error(message);
}

}  // namespace shoal::python
