#pragma once

#include <array>
#include <string_view>

#include "bindings/gil.h"
#include "bindings/module.h"

// Calls of Python's C API, from the pool's threads.
namespace shoal::python {

/// Takes what a call of Python's C API has made, or throws its error.
inline nb::object checked(PyObject* made) {
  if (made == nullptr) throw nb::python_error();
  return nb::steal(made);
}

inline void check_status(int status) {
  if (status < 0) throw nb::python_error();
}

/// Makes a call of Python's C API that may run the program's code, on what may be a daemon thread.
template <class Call>
auto running(Call call) {
  decltype(call()) result{};
  parking_at_exit([&] { result = call(); });
  return result;
}

template <class... Handles>
nb::object call_python(nb::handle function, const Handles&... arguments) {
  const std::array<PyObject*, sizeof...(Handles)> pointers{arguments.ptr()...};
  return checked(running([&] {
    return PyObject_Vectorcall(function.ptr(), pointers.data(), pointers.size(), nullptr);
  }));
}

/// Nothing at the iterator's end.
inline nb::object next_of(nb::handle iterator) {
  PyObject* item = running([&] { return PyIter_Next(iterator.ptr()); });
  if (item == nullptr && PyErr_Occurred() != nullptr) throw nb::python_error();
  return nb::steal(item);
}

inline std::string_view view_of_bytes(PyObject* bytes) {
  return {PyBytes_AS_STRING(bytes), static_cast<std::size_t>(PyBytes_GET_SIZE(bytes))};
}

/// Empty unless it is bytes, or a text in ASCII.
inline std::string_view narrow_characters(PyObject* string) {
  if (PyBytes_CheckExact(string)) return view_of_bytes(string);
  if (!PyUnicode_IS_COMPACT_ASCII(string)) return {};
  return {static_cast<const char*>(PyUnicode_DATA(string)),
          static_cast<std::size_t>(PyUnicode_GET_LENGTH(string))};
}

/// A name that is made on first use, and then kept.
class Name {
 public:
  constexpr explicit Name(const char* text) noexcept : text_(text) {}

  nb::handle get() {
    if (value_ == nullptr) value_ = checked(PyUnicode_InternFromString(text_)).release().ptr();
    return value_;
  }

 private:
  const char* text_;
  PyObject* value_ = nullptr;
};

/// Whether it comes from a signal handler, rather than from the code that was called.
inline bool is_interruption(const nb::python_error& error) {
  static LazyImport ask{"shoal._pool.interrupts", "is_interruption"};
  return call_python(ask.get(), error.value()).is(Py_True);
}

}  // namespace shoal::python
