#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "bindings/module.h"

namespace shoal::python {

/// Of an object's address. Its high bits are the best.
inline std::uint32_t hash_of(PyObject* object) {
  return static_cast<std::uint32_t>(
      (reinterpret_cast<std::uintptr_t>(object) * 0x9E3779B97F4A7C15) >> 32U);
}

/// Numbers objects by their identity, in the order in which they come, and keeps them alive.
class IdentityMap {
 public:
  [[nodiscard]] std::uint32_t size() const { return static_cast<std::uint32_t>(objects_.size()); }
  [[nodiscard]] const std::vector<nb::object>& objects() const { return objects_; }

  [[nodiscard]] std::optional<std::uint32_t> find(PyObject* object) const {
    if (table_.empty()) {
      const auto found = std::ranges::find(objects_, object, &nb::object::ptr);
      if (found == objects_.end()) return std::nullopt;
      return static_cast<std::uint32_t>(found - objects_.begin());
    }
    for (std::size_t at = home_of(object); table_[at] != 0; at = next(at)) {
      if (objects_[table_[at] - 1].ptr() == object) return table_[at] - 1;
    }
    return std::nullopt;
  }

  /// `object` must be new to it.
  std::uint32_t add(PyObject* object) {
    objects_.push_back(nb::borrow(object));
    if (objects_.size() <= most_without_table) return size() - 1;
    if (2 * objects_.size() <= table_.size()) {
      enter(size() - 1);
    } else {
      table_.assign(8 * objects_.size(), 0);
      for (std::uint32_t number = 0; number < size(); ++number) enter(number);
    }
    return size() - 1;
  }

  void clear() {
    table_.clear();
    objects_.clear();
  }

 private:
  static constexpr std::size_t most_without_table = 12;

  [[nodiscard]] std::size_t home_of(PyObject* object) const {
    return (std::uint64_t{hash_of(object)} * table_.size()) >> 32U;
  }
  [[nodiscard]] std::size_t next(std::size_t at) const {
    return at + 1 < table_.size() ? at + 1 : 0;
  }

  void enter(std::uint32_t number) {
    std::size_t at = home_of(objects_[number].ptr());
    while (table_[at] != 0) at = next(at);
    table_[at] = number + 1;
  }

  std::vector<nb::object> objects_;
  std::vector<std::uint32_t> table_;  ///< One plus an object's number, or zero.
};

}  // namespace shoal::python
