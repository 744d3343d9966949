// Python tells its exit handlers of an uncaught exception, but not of the status of a SystemExit.
// They need it to choose between finishing this rank's calls and abandoning them. The interpreter
// reads the exception's `code` when it ends the program, so that attribute is watched.
#include "bindings/module.h"
#include "os/child.h"
#include "os/self.h"

namespace shoal::python {
namespace {

// All guarded by the GIL.
PyObject* plain_code = nullptr;
bool exit_fails = false;

PyObject* get_code(PyObject* error, void* /*closure*/) {
  PyObject* code = Py_TYPE(plain_code)->tp_descr_get(plain_code, error, PyExc_SystemExit);
  if (code != nullptr && PyEval_GetFrame() == nullptr) {  // Only the interpreter has no frame.
    exit_fails = PyLong_Check(code) ? PyObject_IsTrue(code) != 0 : code != Py_None;
  }
  return code;
}

int set_code(PyObject* error, PyObject* code, void* /*closure*/) {
  return Py_TYPE(plain_code)->tp_descr_set(plain_code, error, code);
}

#if PY_VERSION_HEX >= 0x030c0000

nb::object attributes_of(PyTypeObject* type) { return nb::steal(PyType_GetDict(type)); }
void make_exit_raise_an_object() {}

#else

nb::object attributes_of(PyTypeObject* type) { return nb::borrow(type->tp_dict); }

// Before 3.12, sys.exit() makes no exception object unless something catches it. The function is
// changed in place, since the program may hold it already.
void make_exit_raise_an_object() {
  static PyMethodDef method;
  PyObject* exit = PySys_GetObject("exit");
  if (exit == nullptr || !PyCFunction_Check(exit)) return;
  auto* function = reinterpret_cast<PyCFunctionObject*>(exit);
  if (function->m_ml->ml_flags != METH_FASTCALL) return;
  using Fast = PyObject* (*)(PyObject*, PyObject* const*, Py_ssize_t);
  using Any = void (*)();
  static const auto plain = reinterpret_cast<Fast>(reinterpret_cast<Any>(function->m_ml->ml_meth));
  const Fast exit_with_object = [](PyObject* self, PyObject* const* arguments, Py_ssize_t count) {
    PyObject* result = plain(self, arguments, count);
    if (result == nullptr) nb::python_error().restore();
    return result;
  };
  method = *function->m_ml;
  method.ml_meth = reinterpret_cast<PyCFunction>(reinterpret_cast<Any>(exit_with_object));
  function->m_ml = &method;
}

#endif

void watch_exit() {
  if (plain_code != nullptr) return;
  static PyGetSetDef watched{"code", get_code, set_code, "exception code", nullptr};
  auto* type = reinterpret_cast<PyTypeObject*>(PyExc_SystemExit);
  const nb::object attributes = attributes_of(type);
  plain_code = nb::object(attributes["code"]).release().ptr();
  attributes["code"] = nb::steal(PyDescr_NewGetSet(type, &watched));
  PyType_Modified(type);
  make_exit_raise_an_object();
}

}  // namespace

void bind_exit(nb::module_& module) {
  module.def("watch_exit", watch_exit);
  module.def("exit_fails", [] { return exit_fails; });
  module.def("exit_child", [](int status) { os::exit_child(status); });
  module.def("fail_at_exit", os::fail_at_exit);
}

}  // namespace shoal::python
