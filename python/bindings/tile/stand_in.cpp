// The type of what `tiled` passes in place of arrays. Python gives it most of its methods.
//
// A stand-in has an array's size, so that it can turn into one. Whoever holds it then has a true
// ndarray, wherever they have put it.

#include <algorithm>
#include <array>

#include "bindings/numpy.h"
#include "bindings/pool/calling.h"

// Python.h must come first.
#include <structmember.h>

namespace shoal::python {
namespace {

struct StandIn {
  PyObject head;
  PyObject* view;
};

PyTypeObject* stand_in_type = nullptr;
PyObject* on_operator = nullptr;
PyObject* on_reveal = nullptr;

// NumPy computes in place of such an operand, which can change the result's order and last bit.
// Only a slot can tell: a method in Python would see references of its own.
PyObject* is_temporary(PyObject* operand) {
#if PY_VERSION_HEX >= 0x030E0000
  return PyUnstable_Object_IsUniqueReferencedTemporary(operand) != 0 ? Py_True : Py_False;
#else
  return Py_REFCNT(operand) == 1 ? Py_True : Py_False;
#endif
}

// In the order of ELIDING in _tiles/fused/elision.py.
constexpr std::array operator_slots{
    Py_nb_add,      Py_nb_multiply,    Py_nb_and,          Py_nb_or,     Py_nb_xor,
    Py_nb_subtract, Py_nb_true_divide, Py_nb_floor_divide, Py_nb_lshift, Py_nb_rshift};

template <std::size_t number>
PyObject* operate(PyObject* left, PyObject* right) {
  const nb::int_ which(number);
  const std::array arguments{which.ptr(), left, right, is_temporary(left), is_temporary(right)};
  return running([&] {
    return PyObject_Vectorcall(on_operator, arguments.data(), arguments.size(), nullptr);
  });
}

int get_buffer(PyObject* self, Py_buffer* buffer, int flags) {
  const nb::object done = nb::steal(running([&] { return PyObject_CallOneArg(on_reveal, self); }));
  return done.is_valid() ? PyObject_GetBuffer(self, buffer, flags) : -1;
}

void free_stand_in(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  PyObject_ClearWeakRefs(self);
  Py_XDECREF(reinterpret_cast<StandIn*>(self)->view);
  type->tp_free(self);
  Py_DECREF(type);
}

template <std::size_t... numbers>
std::vector<PyType_Slot> slots_of_operators(std::index_sequence<numbers...> /*all*/) {
  return {{operator_slots[numbers], reinterpret_cast<void*>(operate<numbers>)}...};
}

// `operate` gets an operator's number, its operands, and whether each of them is a temporary.
// `reveal` must turn a stand-in into an array, which then gives its buffer, or else raise.
nb::object make_stand_in_type(nb::handle operate, nb::handle reveal) {
  import_numpy();
  on_operator = operate.inc_ref().ptr();
  on_reveal = reveal.inc_ref().ptr();
  std::array<PyMemberDef, 3> members{{
      {"_view", T_OBJECT, offsetof(StandIn, view), READONLY, nullptr},
      {"__weaklistoffset__", T_PYSSIZET, PyArray_Type.tp_weaklistoffset, READONLY, nullptr},
  }};
  static std::array<PyGetSetDef, 2> for_isinstance{{
      {"__class__", [](PyObject*, void*) { return Py_NewRef(&PyArray_Type); }, nullptr, nullptr,
       nullptr},
  }};
  auto slots = slots_of_operators(std::make_index_sequence<operator_slots.size()>());
  slots.insert(slots.end(), {{Py_tp_members, members.data()},
                             {Py_tp_getset, for_isinstance.data()},
                             {Py_tp_dealloc, reinterpret_cast<void*>(free_stand_in)},
                             {Py_bf_getbuffer, reinterpret_cast<void*>(get_buffer)},
                             {0, nullptr}});
  // Python puts this name into its error messages.
  PyType_Spec spec{"numpy.ndarray", static_cast<int>(PyArray_Type.tp_basicsize), 0,
                   Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots.data()};
  const nb::object type = checked(PyType_FromSpec(&spec));
  stand_in_type = reinterpret_cast<PyTypeObject*>(type.inc_ref().ptr());
  return type;
}

nb::object new_stand_in(nb::handle view) {
  nb::object made = checked(PyType_GenericAlloc(stand_in_type, 0));
  reinterpret_cast<StandIn*>(made.ptr())->view = view.inc_ref().ptr();
  return made;
}

PyArrayObject_fields* fields_of(nb::handle array) {
  return reinterpret_cast<PyArrayObject_fields*>(array.ptr());
}

// The stand-in becomes a view of all of `array`. With `takes_memory` it is the other way round.
void become(nb::handle stand_in, nb::handle array, bool takes_memory) {
  if (Py_TYPE(stand_in.ptr()) != stand_in_type) return;
  PyArrayObject_fields* old = fields_of(array);
  Py_INCREF(old->descr);
  const nb::object shell = checked(PyArray_NewFromDescr(&PyArray_Type, old->descr, old->nd,
                                                        old->dimensions, old->strides, old->data,
                                                        old->flags & NPY_ARRAY_WRITEABLE, nullptr));
  auto* first = reinterpret_cast<char*>(stand_in.ptr());
  std::swap_ranges(first + sizeof(PyObject), first + PyArray_Type.tp_basicsize,
                   reinterpret_cast<char*>(shell.ptr()) + sizeof(PyObject));
  PyArrayObject_fields* own = fields_of(stand_in);
  std::swap(own->weakreflist, fields_of(shell)->weakreflist);
  Py_SET_TYPE(stand_in.ptr(), &PyArray_Type);
  Py_SET_TYPE(shell.ptr(), stand_in_type);
  if (takes_memory && (old->flags & NPY_ARRAY_OWNDATA) != 0 && old->base == nullptr) {
    own->flags |= NPY_ARRAY_OWNDATA;
    old->flags &= ~NPY_ARRAY_OWNDATA;
    std::swap(own->mem_handler, old->mem_handler);
    old->base = stand_in.inc_ref().ptr();
  } else {
    check_status(
        PyArray_SetBaseObject(reinterpret_cast<PyArrayObject*>(own), array.inc_ref().ptr()));
  }
}

}  // namespace

void bind_stand_in(nb::module_& module) {
  module.def("make_stand_in_type", make_stand_in_type);
  module.def("new_stand_in", new_stand_in);
  module.def(
      "is_stand_in", [](nb::handle value) { return Py_TYPE(value.ptr()) == stand_in_type; },
      nb::arg().none());
  module.def("become", become);
}

}  // namespace shoal::python
