#pragma once

#include <array>
#include <cstdint>

#include "bindings/gil.h"
#include "bindings/module.h"
#include "pool/shared/message.h"

// Python objects as a pool's messages.
namespace shoal::python {

/// Takes what a call of Python's C API has made, or throws its error.
inline nb::object checked(PyObject* made) {
  if (made == nullptr) throw nb::python_error();
  return nb::steal(made);
}

/// Calls a Python function from what may be a daemon thread.
template <class... Handles>
nb::object call_python(nb::handle function, const Handles&... arguments) {
  const std::array<PyObject*, sizeof...(Handles)> pointers{arguments.ptr()...};
  PyObject* result = nullptr;
  parking_at_exit([&] {
    result = PyObject_Vectorcall(function.ptr(), pointers.data(), pointers.size(), nullptr);
  });
  return checked(result);
}

/// Whether a shared array travels by reference. Only the parent can keep one alive for its reader.
enum class Sender : std::uint8_t { parent, worker };

/// Writes `value` as the writer's current message. Plain values are written directly. For the rest,
/// `dumps` returns a pickle and its out-of-band buffers. Returns whether it was called.
bool encode(nb::handle value, nb::handle dumps, pool::MessageWriter& writer, Sender sender);

nb::object decode(const pool::Message& message);

}  // namespace shoal::python
