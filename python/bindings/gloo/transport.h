#pragma once

#include <memory>
#include <string>
#include <vector>

#include "bindings/gloo/mesh.h"
#include "comm/net/router.h"

namespace shoal::python::gloo {

/// A router whose packets travel over `mesh`. Its threads never call into Python.
std::shared_ptr<comm::Router> make_router(Mesh mesh, int address, std::vector<std::uint64_t> labels,
                                          std::string key);

}  // namespace shoal::python::gloo
