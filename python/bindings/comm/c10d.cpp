// The calls of the PyTorch backend. As on Gloo, shapes do not count, and autograd does not learn of
// most writes.
#include <fmt/format.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <numeric>
#include <optional>
#include <stdexcept>

#include "bindings/arguments.h"
#include "bindings/array.h"
#include "bindings/comm/dispatch.h"
#include "bindings/gloo/bridge.h"
#include "comm/join.h"
#include "comm/objects.h"

namespace shoal::python {
namespace {

comm::Operation operation_named(std::string_view name) {
  const auto* found = std::ranges::find(comm::spellings, name, &comm::Spelling::name);
  if (found == comm::spellings.end()) throw std::invalid_argument("no such operation");
  return static_cast<comm::Operation>(found - comm::spellings.begin());
}

using Timeout = std::optional<double>;

std::optional<os::Seconds> seconds_of(Timeout timeout) {
  return timeout ? std::optional(os::Seconds(*timeout)) : std::nullopt;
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
                std::vector<std::size_t> out_counts, Timeout timeout, bool background) {
  nb::list owners;
  const comm::Operation operation = operation_named(name);
  comm::Call full(operation, concatenate(name, inputs, Access::read, owners),
                  concatenate(name, outputs, writing_as_gloo(operation), owners), root,
                  to_op(name, op));
  full.in_counts = std::move(in_counts);
  full.out_counts = std::move(out_counts);
  full.timeout = seconds_of(timeout);
  return dispatch(group, full, background, nb::none(), owners);
}

// The most common call, without the lists.
nb::object all_reduce_tensor(const Group& group, nb::handle x, nb::handle op, Timeout timeout,
                             bool background) {
  Array array = to_array("all_reduce", x, Access::write_unseen);
  comm::Call full(comm::Operation::all_reduce, {}, std::move(array.view), 0,
                  to_op("all_reduce", op));
  full.timeout = seconds_of(timeout);
  return dispatch(group, full, background, nb::none(), array.owner);
}

// The exchange of a sparse all_reduce, whose first array has the values. It runs in the background,
// and its result is the bytes of all ranks' arrays, and how many each rank has.
nb::object gather_entries(const Group& group, nb::handle arrays, nb::handle op, Timeout timeout) {
  nb::list owners;
  std::vector<comm::View> views;
  for (const nb::handle item : arrays) {
    const Array array = to_array("all_reduce", item, Access::read);
    owners.append(array.owner);
    views.push_back(array.view);
  }
  const comm::Signature signature{.operation = comm::Operation::all_reduce,
                                  .form = comm::Form::typed,
                                  .dtype = views.at(0).dtype(),
                                  .op = to_op("all_reduce", op)};
  const auto made = std::make_shared<comm::GatheredBytes>();
  const auto job = [made, timeout, mine = comm::View::joined(views)](comm::Collectives& all) {
    all.channel().set_call_timeout(seconds_of(timeout));
    *made = comm::gather_uneven(all, mine);
  };
  return hand_over(
      {.pending = inside(group).submit(signature, job), .arrays = owners, .make = [made] {
         const std::size_t bytes = std::reduce(made->lengths.begin(), made->lengths.end());
         return nb::make_tuple(to_byte_array(made->data, bytes), made->lengths);
       }});
}

template <comm::Message::Side side>
nb::object start_message(const Group& group, nb::handle x, std::optional<int> peer, int tag,
                         bool is_buffer) {
  constexpr bool sends = side == comm::Message::Side::send;
  const std::string_view called = sends ? "send" : "recv";
  if (peer) comm::check_rank(called, sends ? "dst" : "src", *peer, group.size());
  const Array array = to_array(called, x, sends ? Access::read : Access::write_unseen);
  return start(group,
               {.side = side,
                .data = array.view,
                .peer = peer.value_or(any_source),
                .tag = tag,
                .is_buffer = is_buffer,
                .is_timed = false},
               array.owner);
}

// Returns a list of tensors as it is, without a step at which Python could run a signal handler.
nb::object extract_tensors(nb::handle tensor_type, nb::handle otherwise, nb::handle value) {
  if (PyList_CheckExact(value.ptr()) == 0) return otherwise(value);
  for (const nb::handle item : value) {
    if (!nb::isinstance(item, tensor_type)) return otherwise(value);
  }
  return nb::borrow(value);
}

Group join(std::string key, int rank, int size, std::string name, double timeout,
           const GlooBridge* bridge) {
  comm::JoinRequest request{.key = std::move(key),
                            .rank = rank,
                            .size = size,
                            .name = std::move(name),
                            .timeouts = {.timeout = os::Seconds(timeout)}};
  if (bridge != nullptr) request.address_map = comm::AddressMap::whole(bridge->router);
  return comm::GroupAccess::wrap(value_without_gil([&] { return comm::join(request); }));
}

}  // namespace

void bind_backend(nb::module_& module, nb::class_<Group>& group) {
  const auto plain = nb::arg();
  module.def("join", join, plain, plain, plain, plain, plain, nb::arg().none());
  const auto any = nb::arg().none();
  module.def("extract_tensors", extract_tensors, plain, plain, any);
  group.def("call", call, plain, plain, plain, plain, plain, plain, plain, any, plain)
      .def("all_reduce_tensor", all_reduce_tensor, plain, plain, any, plain)
      .def("gather_entries", gather_entries, plain, plain, any)
      .def("start_send", start_message<comm::Message::Side::send>)
      .def("start_recv", start_message<comm::Message::Side::recv>, plain, any, plain, plain)
      .def("set_timeout",
           [](const Group& self, double seconds) {
             inside(self).health().set_timeout(os::Seconds(seconds));
           })
      .def("after_queued",
           [](const Group& self) { return hand_over({.pending = inside(self).after_queued()}); })
      .def("leave", [](const Group& self) { inside(self).leave(); });
}

}  // namespace shoal::python
