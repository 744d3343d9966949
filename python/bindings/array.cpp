#include "bindings/array.h"

#include <fmt/format.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <optional>
#include <stdexcept>

#include "bindings/arguments.h"
#include "bindings/dlpack.h"
#include "bindings/numpy.h"

namespace shoal::python {
namespace {

// The DType that is `narrowest` doubled up to `bytes`, among the `widths` that it has.
std::optional<DType> widened(DType narrowest, int widths, npy_intp bytes) {
  for (int width = 0; width < widths; ++width) {
    const auto dtype = static_cast<DType>(static_cast<int>(narrowest) + width);
    if (kernels::size_of(dtype) == static_cast<std::size_t>(bytes)) return dtype;
  }
  return std::nullopt;
}

std::optional<DType> dtype_of(PyArrayObject* array) {
  PyArray_Descr* descr = PyArray_DESCR(array);
  if (descr->type_num >= NPY_USERDEF) {  // Such as those of the package ml_dtypes.
    const nb::str name(nb::handle(reinterpret_cast<PyObject*>(descr)).attr("name"));
    return std::string_view(name.c_str()) == "bfloat16" ? std::optional(DType::bfloat16)
                                                        : std::nullopt;
  }
  const npy_intp bytes = PyArray_ITEMSIZE(array);
  switch (descr->kind) {
    case 'b':
      return DType::boolean;
    case 'i':
      return widened(DType::int8, 4, bytes);
    case 'u':
      return widened(DType::uint8, 4, bytes);
    case 'f':
      return bytes == 2 ? DType::float16 : widened(DType::float32, 2, bytes);
    case 'c':
      return widened(DType::complex64, 2, bytes);
    default:
      return std::nullopt;
  }
}

void check_access(std::string_view called, PyArrayObject* array, Access access) {
  if (access != Access::read && !PyArray_ISWRITEABLE(array)) {
    throw std::invalid_argument(fmt::format("{}: the output is read-only. Pass a copy.", called));
  }
}

Array array_of_records(std::string_view called, nb::handle value, Access access) {
  static LazyImport hash{"shoal._base.records", "type_hash"};
  auto* array = reinterpret_cast<PyArrayObject*>(value.ptr());
  const auto type = nb::cast<std::uint32_t>(hash.get()(called, value, access != Access::read));
  check_access(called, array, access);
  const auto axes = static_cast<std::size_t>(PyArray_NDIM(array));
  std::vector<std::int64_t> shape(PyArray_DIMS(array), PyArray_DIMS(array) + axes);
  std::vector<std::int64_t> strides(PyArray_STRIDES(array), PyArray_STRIDES(array) + axes);
  const comm::Shape of_records = comm::Shape(shape).of_records(type);
  shape.push_back(PyArray_ITEMSIZE(array));
  strides.push_back(1);
  return {.view = comm::View::strided(PyArray_DATA(array), DType::uint8, shape, strides),
          .owner = nb::borrow(value),
          .shape = of_records,
          .record_bytes = static_cast<std::size_t>(shape.back())};
}

comm::View view_of_ndarray(std::string_view called, nb::handle value, Access access) {
  auto* array = reinterpret_cast<PyArrayObject*>(value.ptr());
  const std::optional<DType> dtype = dtype_of(array);
  if (!dtype) {
    throw_type_error(fmt::format(
        "{}: arrays of dtype {} are not supported. Use a bool, integer, floating or complex dtype.",
        called, nb::str(nb::handle(nb::getattr(value, "dtype"))).c_str()));
  }
  if (!PyArray_ISNOTSWAPPED(array)) {
    throw std::invalid_argument(fmt::format(
        "{}: the array is not in native byte order. Use x.astype(x.dtype.newbyteorder(\"=\")).",
        called));
  }
  check_access(called, array, access);
  if (PyArray_IS_C_CONTIGUOUS(array)) {
    return {PyArray_DATA(array), static_cast<std::size_t>(PyArray_SIZE(array)), *dtype};
  }
  const auto axes = static_cast<std::size_t>(PyArray_NDIM(array));
  return comm::View::strided(PyArray_DATA(array), *dtype, {PyArray_DIMS(array), axes},
                             {PyArray_STRIDES(array), axes});
}

std::optional<DType> dtype_of(nb::dlpack::dtype dtype) {
  using enum nb::dlpack::dtype_code;
  const npy_intp bytes = dtype.bits / 8;
  if (dtype.lanes != 1) return std::nullopt;
  switch (static_cast<nb::dlpack::dtype_code>(dtype.code)) {
    case Int:
      return widened(DType::int16, 3, bytes);  // PyTorch also calls narrower ones 8 bits wide.
    case Float:
      return bytes == 2 ? DType::float16 : widened(DType::float32, 2, bytes);
    case Bfloat:
      return DType::bfloat16;
    default:
      return std::nullopt;
  }
}

// The common tensors, in one piece.
std::optional<Array> array_of_plain_tensor(nb::handle value) {
  const auto tensor = describe_plain_tensor(value);
  const auto dtype = tensor ? dtype_of(tensor->dtype) : std::nullopt;
  if (!tensor || !dtype) return std::nullopt;
  std::int64_t count = 1;
  for (int axis = tensor->ndim - 1; axis >= 0; count *= tensor->shape[axis--]) {
    if (tensor->strides[axis] != count) return std::nullopt;
  }
  return Array{.view = {static_cast<std::byte*>(tensor->data) + tensor->byte_offset,
                        static_cast<std::size_t>(count), *dtype},
               .owner = nb::borrow(value),
               .is_tensor = true,
               .shape = comm::Shape({tensor->shape, static_cast<std::size_t>(tensor->ndim)})};
}

// PyTorch is not linked, so Python looks at any other tensor, and says what is wrong with it.
Array array_of_tensor(std::string_view called, nb::handle value, Access access) {
  if (auto array = array_of_plain_tensor(value)) return *std::move(array);
  static LazyImport describe{"shoal._base.arrays", "describe_tensor"};
  const auto fields = nb::borrow<nb::tuple>(describe.get()(called, value, access != Access::read));
  const auto shape = nb::cast<std::vector<std::int64_t>>(fields[0].attr("shape"));
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const auto* data = reinterpret_cast<const void*>(nb::cast<std::uintptr_t>(fields[1]));
  const auto dtype = static_cast<DType>(nb::cast<std::uint8_t>(fields[2]));
  Array array{.view = {data, nb::cast<std::size_t>(fields[3]), dtype},
              .owner = fields[0],
              .is_tensor = true,
              .shape = comm::Shape(shape)};
  if (!fields[4].is_none()) {
    array.view =
        comm::View::strided(data, dtype, shape, nb::cast<std::vector<std::int64_t>>(fields[4]));
  }
  return array;
}

void raise_version(nb::handle tensor) {
  static LazyImport raise{"torch._C", "_increment_version"};
  raise.get()(nb::make_tuple(tensor));
}

}  // namespace

Array to_array(std::string_view called, nb::handle value, Access access) {
  import_numpy();
  if (!PyArray_CheckExact(value.ptr())) {
    if (!PyArray_Check(value.ptr())) {
      Array tensor = array_of_tensor(called, value, access);
      if (access == Access::write) raise_version(value);
      return tensor;
    }
    static LazyImport check{"shoal._base.arrays", "check_plain"};
    check.get()(called, value);
  }
  auto* array = reinterpret_cast<PyArrayObject*>(value.ptr());
  return {
      .view = view_of_ndarray(called, value, access),
      .owner = nb::borrow(value),
      .shape = comm::Shape({PyArray_DIMS(array), static_cast<std::size_t>(PyArray_NDIM(array))})};
}

Array to_records(std::string_view called, nb::handle value, Access access) {
  import_numpy();
  if (PyArray_Check(value.ptr()) && !dtype_of(reinterpret_cast<PyArrayObject*>(value.ptr()))) {
    return array_of_records(called, value, access);
  }
  return to_array(called, value, access);
}

bool is_number(nb::handle value) {
  PyObject* object = value.ptr();
  if (PyLong_Check(object) || PyFloat_CheckExact(object) || PyComplex_CheckExact(object))
    return true;
  import_numpy();
  return !PyArray_CheckExact(object) && PyArray_IsScalar(object, Generic);
}

std::vector<std::uint64_t> shape_of(const Array& array) {
  if (array.is_tensor) return nb::cast<std::vector<std::uint64_t>>(array.owner.attr("shape"));
  auto* ndarray = reinterpret_cast<PyArrayObject*>(array.owner.ptr());
  return {PyArray_DIMS(ndarray), PyArray_DIMS(ndarray) + PyArray_NDIM(ndarray)};
}

nb::object to_byte_array(std::shared_ptr<void> memory, std::size_t bytes) {
  import_numpy();
  void* data = memory.get();
  nb::capsule owner(new std::shared_ptr<void>(std::move(memory)),
                    [](void* held) noexcept { delete static_cast<std::shared_ptr<void>*>(held); });
  const auto length = static_cast<npy_intp>(bytes);
  nb::object array = nb::steal(PyArray_SimpleNewFromData(1, &length, NPY_UINT8, data));
  if (!array.is_valid() || PyArray_SetBaseObject(reinterpret_cast<PyArrayObject*>(array.ptr()),
                                                 owner.release().ptr()) != 0) {
    throw nb::python_error();
  }
  return array;
}

}  // namespace shoal::python
