#pragma once

#include <nanobind/nanobind.h>

// shoal._core, which the package wraps. Its types are in _core.pyi.
namespace shoal::python {

namespace nb = nanobind;

void bind_errors();
void bind_work(nb::module_& module);
void bind_group(nb::module_& module);
void bind_setup(nb::module_& module);

}  // namespace shoal::python
