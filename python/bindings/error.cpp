#include <shoal/error.h>

#include <exception>

#include "bindings/module.h"
#include "os/file.h"

namespace shoal::python {
namespace {

template <class... Arguments>
void set_error(const char* name, const Error& error, const Arguments&... arguments) {
  try {
    const nb::object type = nb::module_::import_("shoal._errors").attr(name);
    PyErr_SetObject(type.ptr(), type(to_text(error.what()), arguments...).ptr());
  } catch (nb::python_error& interruption) {
    // Ctrl-C reaches all ranks at once, so its handler often runs just as a peer's error is made.
    interruption.restore();
  }
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const MismatchError& error) {
    set_error("MismatchError", error);
  } catch (const PeerError& error) {
    set_error("PeerError", error, error.rank());
  } catch (const TimeoutError& error) {
    set_error("TimeoutError", error);
  } catch (const MemoryError& error) {
    set_error("MemoryError", error);
  } catch (const os::FileError& error) {
    const nb::object path = nb::steal(PyUnicode_DecodeFSDefault(error.path().c_str()));
    const nb::object raised =
        nb::handle(PyExc_OSError)(error.code(), to_text(error.reason()), path);
    PyErr_SetObject(raised.type().ptr(), raised.ptr());
  } catch (const Error& error) {
    set_error("Error", error);
  }
}

}  // namespace

nb::object to_text(std::string_view message) {
  return nb::steal(
      PyUnicode_DecodeUTF8(message.data(), static_cast<Py_ssize_t>(message.size()), "replace"));
}

void bind_errors() { nb::register_exception_translator(translate); }

}  // namespace shoal::python
