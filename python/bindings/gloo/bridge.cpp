#include "bindings/gloo/bridge.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <utility>

#include "bindings/gil.h"
#include "bindings/gloo/transport.h"
#include "os/self.h"

namespace shoal::python {
namespace {

void make_bridge(GlooBridge* place, nb::handle process_group, int address,
                 std::vector<std::uint64_t> labels, std::string key) {
  gloo::Mesh mesh(process_group);
  new (place) GlooBridge{value_without_gil([&] {
    return gloo::make_router(std::move(mesh), address, std::move(labels), std::move(key));
  })};
}

void close_bridge(const GlooBridge& bridge, double timeout) {
  without_gil([&] {
    bridge.router->take_leave(os::Seconds(timeout));
    bridge.router->shut();
  });
}

}  // namespace

void bind_bridge(nb::module_& module) {
  module.def("machine_id", os::machine_id);
  nb::class_<GlooBridge>(module, "GlooBridge")
      .def("__init__", make_bridge)
      .def("is_abandoned", [](const GlooBridge& self) { return self.router->is_abandoned(); })
      .def("has_seen_failure",
           [](const GlooBridge& self) { return self.router->has_seen_failure(); })
      .def("close", close_bridge);
}

}  // namespace shoal::python
