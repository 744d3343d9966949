#pragma once

#include <span>
#include <vector>

#include "bindings/module.h"

namespace shoal::python {

/// What some dicts, lists, sets and plain instances held at one moment. Comparing that with what
/// they hold now takes a small part of the time of decoding them again.
class Snapshot {
 public:
  explicit Snapshot(std::span<const nb::object> containers);

  /// For the same containers.
  [[nodiscard]] bool matches(std::span<const nb::object> containers) const;

 private:
  std::vector<nb::object> contents_;
};

}  // namespace shoal::python
