#include <shoal/setup.h>

#include <optional>

#include "gil.h"
#include "module.h"

namespace shoal::python {

void bind_setup(nb::module_& module) {
  module.def("setup", [](double timeout) {
    without_gil([&] { setup({.timeout = std::chrono::duration<double>(timeout)}); });
    return world();
  });
  module.def("cpu_count", cpu_count);
}

}  // namespace shoal::python
