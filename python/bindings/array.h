#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "bindings/module.h"
#include "comm/core/shape.h"
#include "comm/core/view.h"

namespace shoal::python {

enum class Access : std::uint8_t {
  read,
  write,         ///< Raises a tensor's version counter, so that autograd refuses what it has saved.
  write_unseen,  ///< Leaves that counter alone, as most of Gloo's calls do.
};

/// A NumPy array or a PyTorch tensor, as the core sees it.
struct Array {
  comm::View view;
  nb::object owner;  ///< Keeps the elements alive.
  bool is_tensor = false;
  comm::Shape shape{};
  std::size_t record_bytes = 0;  ///< If its dtype is no DType, so that `view` has its bytes.
};

/// Throws TypeError or ValueError, with `called` at the front, for what shoal cannot use.
Array to_array(std::string_view called, nb::handle value, Access access);

/// The same for a call that only moves elements, and so takes any dtype without Python objects.
Array to_records(std::string_view called, nb::handle value, Access access);

/// One of Python's numbers, or a NumPy scalar.
bool is_number(nb::handle value);

std::vector<std::uint64_t> shape_of(const Array& array);

/// A NumPy array of `bytes` bytes that keeps `memory` alive.
nb::object to_byte_array(std::shared_ptr<void> memory, std::size_t bytes);

}  // namespace shoal::python
