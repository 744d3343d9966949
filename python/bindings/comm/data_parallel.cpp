// What DataParallel does for each module or parameter in every step, where Python's loops would
// take several percent of a small model's time.
#include <array>
#include <cstdint>
#include <cstring>
#include <span>

#include "bindings/dlpack.h"
#include "bindings/module.h"
#include "os/memory.h"

namespace shoal::python {
namespace {

// PyTorch would copy more with several threads.
constexpr std::size_t most_to_copy = std::size_t{128} * 1024;

// Calls `found` with each parameter and submodule of these modules.
void find_members(const nb::list& modules, auto found) {
  static const std::array<nb::handle, 2> names{PyUnicode_InternFromString("_parameters"),
                                               PyUnicode_InternFromString("_modules")};
  for (const nb::handle module : modules) {
    for (const nb::handle name : names) {
      const nb::object table = nb::getattr(module, name);
      if (PyDict_Check(table.ptr())) {
        PyObject* value = nullptr;
        for (Py_ssize_t at = 0; PyDict_Next(table.ptr(), &at, nullptr, &value) != 0;) found(value);
      } else {  // TorchScript's.
        for (const nb::handle value : table.attr("values")()) found(value);
      }
    }
  }
}

nb::list members_of(const nb::list& modules) {
  nb::list members;
  find_members(modules, [&](nb::handle member) { members.append(member); });
  return members;
}

bool has_members(const nb::list& modules, const nb::list& members) {
  std::size_t count = 0;
  bool is_same = true;
  find_members(modules, [&](nb::handle member) {
    is_same = is_same && count < members.size() && member.is(members[count]);
    ++count;
  });
  return is_same && count == members.size();
}

nb::object call(nb::handle function, nb::handle argument) {
  PyObject* result = PyObject_CallOneArg(function.ptr(), argument.ptr());
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

// Of the tensors and their storages, in C++ and for the storages in Python too.
std::int64_t count_owners(const nb::list& tensors, nb::handle use_count, nb::handle storage_of,
                          nb::handle storage_use_count) {
  static const nb::handle address = PyUnicode_InternFromString("_cdata");
  std::int64_t count = 0;
  for (const nb::handle tensor : tensors) {
    const nb::object storage = call(storage_of, tensor);
    count += Py_REFCNT(storage.ptr()) + nb::cast<std::int64_t>(call(use_count, tensor)) +
             nb::cast<std::int64_t>(call(storage_use_count, nb::getattr(storage, address)));
  }
  return count;
}

std::int64_t count_references(const nb::list& values) {
  std::int64_t count = 0;
  for (const nb::handle value : values) count += Py_REFCNT(value.ptr());
  return count;
}

// Null unless `tensor` is plain, and lies like `model`.
const std::byte* elements_if_like(nb::handle tensor, const nb::dlpack::dltensor& model) {
  const auto found = describe_plain_tensor(tensor);
  if (!found || found->dtype != model.dtype || found->ndim != model.ndim) return nullptr;
  for (int axis = 0; axis < model.ndim; ++axis) {
    if (found->shape[axis] != model.shape[axis]) return nullptr;
    if (found->shape[axis] > 1 && found->strides[axis] != model.strides[axis]) return nullptr;
  }
  return static_cast<const std::byte*>(found->data) + found->byte_offset;
}

// `to` must be dense. Returns false unless both are small and plain, and lie alike.
bool copy_small(nb::handle to, nb::handle from) {
  const auto target = describe_plain_tensor(to);
  if (!target) return false;
  std::size_t bytes = target->dtype.bits / 8U;
  for (const auto extent : std::span(target->shape, static_cast<std::size_t>(target->ndim)))
    bytes *= static_cast<std::size_t>(extent);
  const std::byte* const source = bytes <= most_to_copy ? elements_if_like(from, *target) : nullptr;
  if (source == nullptr) return false;
  std::memmove(static_cast<std::byte*>(target->data) + target->byte_offset, source, bytes);
  return true;
}

// Zero unless both are plain, and lie alike.
std::uintptr_t address_if_like(nb::handle tensor, nb::handle model) {
  const auto form = describe_plain_tensor(model);
  return form ? reinterpret_cast<std::uintptr_t>(elements_if_like(tensor, *form)) : 0;
}

}  // namespace

void bind_data_parallel(nb::module_& module) {
  module.def("members_of", members_of)
      .def("has_members", has_members)
      .def("count_owners", count_owners)
      .def("count_references", count_references)
      .def("copy_small", copy_small)
      .def("address_if_like", address_if_like)
      .def("expect_blocks_of", os::expect_blocks_of);
}

}  // namespace shoal::python
