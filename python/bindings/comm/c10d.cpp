// What the PyTorch backend needs beyond Group's own calls.
#include <fmt/format.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <stdexcept>

#include "bindings/arguments.h"
#include "bindings/array.h"
#include "bindings/comm/dispatch.h"
#include "bindings/comm/gloo_bridge.h"
#include "comm/join.h"

namespace shoal::python {
namespace {

comm::Operation operation_named(std::string_view name) {
  const auto* found = std::ranges::find(comm::spellings, name, &comm::Spelling::name);
  if (found == comm::spellings.end()) throw std::invalid_argument("no such operation");
  return static_cast<comm::Operation>(found - comm::spellings.begin());
}

// Gloo ends these three with a copy that autograd sees.
Access writing_as_gloo(comm::Operation operation) {
  using enum comm::Operation;
  const bool is_seen =
      operation == all_gather || operation == gather || operation == reduce_scatter;
  return is_seen ? Access::write : Access::write_unseen;
}

// The elements of all `arrays`, one array after another.
comm::View concatenate(std::string_view called, nb::handle arrays, Access access,
                       nb::list& owners) {
  std::vector<comm::View> views;
  for (const nb::handle item : arrays) {
    const Array array = to_array(called, item, access);
    comm::check_input(called, array.view);
    if (!views.empty() && array.view.dtype() != views[0].dtype()) {
      throw std::invalid_argument(
          fmt::format("{}: the tensors of a list must have one dtype, not {} and {}.", called,
                      kernels::name_of(views[0].dtype()), kernels::name_of(array.view.dtype())));
    }
    owners.append(array.owner);
    views.push_back(array.view);
  }
  if (views.empty()) return {};
  return views.size() == 1 ? views[0] : comm::View::joined(views, views[0].dtype());
}

// A collective on flat arrays, each given as a list of pieces. One that works in place has no
// inputs.
nb::object call(const Group& group, std::string_view name, nb::handle inputs, nb::handle outputs,
                int root, nb::handle op, std::vector<std::size_t> in_counts,
                std::vector<std::size_t> out_counts, bool background) {
  nb::list owners;
  const comm::Operation operation = operation_named(name);
  comm::Call full(operation, concatenate(name, inputs, Access::read, owners),
                  concatenate(name, outputs, writing_as_gloo(operation), owners), root,
                  to_op(name, op));
  full.in_counts = std::move(in_counts);
  full.out_counts = std::move(out_counts);
  return dispatch(group, full, background, owners);
}

Group join(std::string key, int rank, int size, std::string name, double timeout,
           const GlooBridge* bridge) {
  comm::JoinRequest request{.key = std::move(key),
                            .rank = rank,
                            .size = size,
                            .name = std::move(name),
                            .timeouts = {.timeout = os::Seconds(timeout)}};
  if (bridge != nullptr) request.address_map = comm::AddressMap::whole(bridge->router());
  return comm::GroupAccess::wrap(value_without_gil([&] { return comm::join(request); }));
}

}  // namespace

void bind_backend(nb::module_& module, nb::class_<Group>& group) {
  const auto plain = nb::arg();
  module.def("join", join, plain, plain, plain, plain, plain, nb::arg().none());
  group.def("call", call).def("leave", [](const Group& self) { inside(self).leave(); });
}

}  // namespace shoal::python
