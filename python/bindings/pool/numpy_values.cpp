#include "bindings/pool/numpy_values.h"

#include <array>
#include <cstring>

#include "bindings/numpy.h"
#include "bindings/pool/calling.h"
#include "os/shared_memory.h"
#include "pool/shared/layout.h"

namespace shoal::python {
namespace {

constexpr std::uint8_t other_dtype = 255;

// Room for any number, at its alignment.
struct alignas(npy_clongdouble) ScalarBytes {
  std::array<char, sizeof(npy_clongdouble)> bytes{};
};

PyArrayObject* as_array(nb::handle array) { return reinterpret_cast<PyArrayObject*>(array.ptr()); }
PyArray_Descr* as_dtype(nb::handle dtype) { return reinterpret_cast<PyArray_Descr*>(dtype.ptr()); }

nb::object built_in_dtype(int number) {
  return checked(reinterpret_cast<PyObject*>(PyArray_DescrFromType(number)));
}

bool is_built_in(PyArray_Descr* dtype) {
  return PyTypeNum_ISNUMBER(dtype->type_num) && as_dtype(built_in_dtype(dtype->type_num)) == dtype;
}

}  // namespace

bool is_small_array(nb::handle array, Sender sender) {
  import_numpy();
  PyArrayObject* self = as_array(array);
  const bool holds_references = PyDataType_REFCHK(PyArray_DESCR(self)) ||
                                PyDataType_FLAGCHK(PyArray_DESCR(self), NPY_LIST_PICKLE);
  if (holds_references || PyArray_ITEMSIZE(self) == 0) return false;
  if (static_cast<std::size_t>(PyArray_NBYTES(self)) >= pool::large_bytes) return false;
  return sender == Sender::worker || PyArray_CHKFLAGS(self, NPY_ARRAY_OWNDATA) != 0 ||
         !os::SharedMemory::for_workers(PyArray_DATA(self));
}

void write_array(nb::handle array, pool::Bytes& bytes,
                 os::FunctionRef<void(nb::handle)> write_dtype) {
  const nb::object packed = PyArray_ISONESEGMENT(as_array(array))
                                ? nb::borrow(array)
                                : checked(PyArray_NewCopy(as_array(array), NPY_CORDER));
  PyArrayObject* self = as_array(packed);
  if (PyArray_Descr* dtype = PyArray_DESCR(self); is_built_in(dtype)) {
    bytes.put(static_cast<std::uint8_t>(dtype->type_num));
  } else {
    bytes.put(other_dtype);
    write_dtype(reinterpret_cast<PyObject*>(dtype));
  }
  const bool is_fortran = PyArray_ISFORTRAN(self);
  bytes.put(is_fortran, static_cast<std::uint8_t>(PyArray_NDIM(self)));
  for (int axis = 0; axis < PyArray_NDIM(self); ++axis) bytes.put(PyArray_DIM(self, axis));
  bytes.append({PyArray_BYTES(self), static_cast<std::size_t>(PyArray_NBYTES(self))});
}

nb::object read_array(std::string_view& bytes, os::FunctionRef<nb::object()> read_dtype) {
  import_numpy();
  const auto number = pool::take<std::uint8_t>(bytes);
  nb::object dtype = number == other_dtype ? read_dtype() : built_in_dtype(number);
  if (!PyArray_DescrCheck(dtype.ptr())) throw nb::type_error("an array's dtype is no dtype.");
  const bool is_fortran = pool::take<bool>(bytes);
  const auto axes = pool::take<std::uint8_t>(bytes);
  std::array<npy_intp, NPY_MAXDIMS> shape;  // NOLINT(*-member-init): `axes` of them are set.
  for (std::size_t axis = 0; axis < axes; ++axis) shape.at(axis) = pool::take<npy_intp>(bytes);
  nb::object array =
      checked(PyArray_NewFromDescr(&PyArray_Type, as_dtype(dtype.release()), axes, shape.data(),
                                   nullptr, nullptr, is_fortran ? 1 : 0, nullptr));
  const auto size = static_cast<std::size_t>(PyArray_NBYTES(as_array(array)));
  pool::take(bytes, size).copy(PyArray_BYTES(as_array(array)), size);
  return array;
}

void write_scalar(nb::handle scalar, pool::Bytes& bytes) {
  import_numpy();
  const nb::object dtype =
      checked(reinterpret_cast<PyObject*>(PyArray_DescrFromScalar(scalar.ptr())));
  ScalarBytes value;
  PyArray_ScalarAsCtype(scalar.ptr(), value.bytes.data());
  bytes.put(static_cast<std::uint8_t>(as_dtype(dtype)->type_num));
  bytes.append({value.bytes.data(), static_cast<std::size_t>(PyDataType_ELSIZE(as_dtype(dtype)))});
}

nb::object read_scalar(std::string_view& bytes) {
  import_numpy();
  const nb::object dtype = built_in_dtype(pool::take<std::uint8_t>(bytes));
  const auto size = static_cast<std::size_t>(PyDataType_ELSIZE(as_dtype(dtype)));
  ScalarBytes value;
  pool::take(bytes, size).copy(value.bytes.data(), size);
  return checked(PyArray_Scalar(value.bytes.data(), as_dtype(dtype), nullptr));
}

}  // namespace shoal::python
