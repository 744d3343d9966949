#include "bindings/dlpack.h"

#include <cstdint>

namespace shoal::python {
namespace {

// The front of DLPackExchangeAPI, which is fixed for major version 1.
struct Exchange {
  std::uint32_t major_version;
  std::uint32_t minor_version;
  void* earlier_version;
  void* allocate;
  void* export_managed;
  void* import_managed;
  int (*describe)(void* object, nb::dlpack::dltensor* out);
};

// Its references are never given back.
struct Torch {
  nb::handle tensor;
  nb::handle parameter;
  nb::handle is_neg;
  const Exchange* exchange = nullptr;
};

// Knows no types until the program has imported PyTorch, or if that has no such table.
const Torch& loaded_torch() {
  static Torch known;  // Guarded by the GIL.
  if (known.exchange != nullptr) return known;
  const nb::handle module = PyDict_GetItemString(PyImport_GetModuleDict(), "torch");
  if (!module.is_valid() || !nb::hasattr(module, "nn")) return known;
  nb::object tensor = module.attr("Tensor");
  const nb::object table = nb::getattr(tensor, "__dlpack_c_exchange_api__", nb::none());
  constexpr const char* name = "dlpack_exchange_api";
  if (PyCapsule_IsValid(table.ptr(), name) == 0) return known;
  const auto* exchange = static_cast<const Exchange*>(PyCapsule_GetPointer(table.ptr(), name));
  if (exchange->major_version != 1 || exchange->describe == nullptr) return known;
  known = {.tensor = tensor.inc_ref(),
           .parameter = nb::getattr(module.attr("nn"), "Parameter").release(),
           .is_neg = nb::getattr(tensor, "is_neg").release(),
           .exchange = exchange};
  return known;
}

// The address of a tensor whose storage was freed is just its offset, and so is unusually low.
bool lacks_memory(nb::handle value, const nb::dlpack::dltensor& tensor) {
  const auto address = reinterpret_cast<std::uintptr_t>(tensor.data) + tensor.byte_offset;
  if (address >= std::uintptr_t{1} << 40U) return false;
  return address == nb::cast<std::size_t>(value.attr("storage_offset")()) * tensor.dtype.bits / 8;
}

}  // namespace

std::optional<nb::dlpack::dltensor> describe_plain_tensor(nb::handle value) {
  const Torch& torch = loaded_torch();
  if (!value.type().is(torch.tensor) && !value.type().is(torch.parameter)) return std::nullopt;
  // DLPack has no word for a lazy negation or conjugation, and PyTorch does not refuse them.
  if (torch.is_neg(value).is(Py_True)) return std::nullopt;
  nb::dlpack::dltensor tensor;
  if (torch.exchange->describe(value.ptr(), &tensor) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  const bool is_complex = tensor.dtype.code == static_cast<int>(nb::dlpack::dtype_code::Complex);
  if (tensor.device.device_type != nb::device::cpu::value || is_complex ||
      lacks_memory(value, tensor)) {
    return std::nullopt;
  }
  return tensor;
}

}  // namespace shoal::python
