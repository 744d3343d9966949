#include <fmt/format.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <stdexcept>

#include "bindings/arguments.h"
#include "bindings/array.h"
#include "bindings/comm/dispatch.h"
#include "comm/objects.h"
#include "comm/subgroups.h"

namespace shoal::python {
namespace {

using comm::Call;
using comm::Message;
using comm::Operation;

nb::object barrier(const Group& group, Truth background) {
  Call call(Operation::barrier);
  return dispatch(group, call, background);
}

nb::object all_reduce(const Group& group, nb::handle x, nb::handle op, Truth background) {
  const Op reduction = to_op("all_reduce", op);
  Array array = to_array("all_reduce", x, Access::write);
  Call call(Operation::all_reduce, {}, std::move(array.view), 0, reduction);
  call.shape = array.shape;
  return dispatch(group, call, background, array.owner);
}

int to_root(const Group& group, std::string_view called, nb::handle value) {
  const int root = to_int(called, "root", value);
  comm::check_rank(called, "root", root, group.size());
  return root;
}

nb::object reduce(const Group& group, nb::handle x, nb::handle root_value, nb::handle op,
                  Truth background) {
  const int root = to_root(group, "reduce", root_value);
  Array array = to_array("reduce", x, group.rank() == root ? Access::write : Access::read);
  Call call(Operation::reduce, {}, std::move(array.view), root, to_op("reduce", op));
  call.shape = array.shape;
  return dispatch(group, call, background, array.owner);
}

nb::object broadcast(const Group& group, nb::handle x, nb::handle root_value, Truth background) {
  const int root = to_root(group, "broadcast", root_value);
  const Access access = group.rank() == root ? Access::read : Access::write;
  Call call(Operation::broadcast, {}, {}, root);
  if (!nb::isinstance<nb::list>(x) && !nb::isinstance<nb::tuple>(x)) {
    Array array = to_array("broadcast", x, access);
    call.out = std::move(array.view);
    call.shape = array.shape;
    return dispatch(group, call, background, array.owner);
  }
  nb::list owners;
  std::vector<comm::View> views;
  for (const nb::handle item : x) {
    const Array array = to_array("broadcast", item, access);
    owners.append(array.owner);
    views.push_back(array.view);
    call.shapes.push_back(array.shape);
    call.extents.push_back(comm::list_extent(array.view.dtype(), array.view.count()));
  }
  call.out = comm::View::joined(views);
  return dispatch(group, call, background, owners);
}

// A call from `x` into `out`, which is None on a rank that gets no result.
template <Operation operation>
nb::object transform(const Group& group, nb::handle x, nb::handle out, nb::handle root,
                     nb::handle op, Truth background) {
  constexpr std::string_view called = comm::name_of(operation);
  const Array input = to_array(called, x, Access::read);
  const Array output =
      out.is_none() ? Array{.view = {}, .owner = nb::none()} : to_array(called, out, Access::write);
  Call call(operation, input.view, output.view, to_root(group, called, root), to_op(called, op));
  if (auto shape = shape_of(input); shape.size() > 1) call.extents = std::move(shape);
  return dispatch(group, call, background, input.owner, output.owner);
}

comm::ArrayInfo info_of(std::string_view called, const Array& array) {
  comm::check_input(called, array.view);
  const std::vector<std::uint64_t> shape = shape_of(array);
  if (shape.size() > comm::ArrayInfo::max_axes) {
    throw std::invalid_argument(
        fmt::format("{}: an array may have {} axes at most.", called, comm::ArrayInfo::max_axes));
  }
  comm::ArrayInfo info{.dtype = array.view.dtype(),
                       .kind = static_cast<std::uint8_t>(array.is_tensor),
                       .axes = static_cast<std::uint8_t>(shape.size())};
  std::ranges::copy(shape, info.extents.begin());
  return info;
}

nb::object describe(const comm::NewArray& array) {
  const comm::ArrayInfo& info = array.info;
  return nb::make_tuple(to_byte_array(array.elements, info.count() * kernels::size_of(info.dtype)),
                        static_cast<int>(info.dtype),
                        std::vector(info.shape().begin(), info.shape().end()), info.kind != 0);
}

// A call whose array only the root knows. Its result is (bytes, dtype, shape, is_tensor).
template <Operation operation, auto body>
nb::object from_root(const Group& group, nb::handle x, nb::handle root_value, Truth background) {
  constexpr std::string_view called = comm::name_of(operation);
  const int root = to_root(group, called, root_value);
  const bool is_root = group.rank() == root;
  const Array source =
      is_root ? to_array(called, x, Access::read) : Array{.view = {}, .owner = nb::none()};
  const auto made = std::make_shared<comm::NewArray>();
  const comm::Signature signature{.operation = operation, .root = root};
  const auto job = [made, root, view = source.view,
                    info = is_root ? info_of(called, source) : comm::ArrayInfo{}](
                       comm::Collectives& all) { *made = body(all, view, info, root); };
  if (background) {
    return hand_over(PendingCall(inside(group).submit(signature, job), source.owner,
                                 [made] { return describe(*made); }));
  }
  without_gil([&] { inside(group).run(signature, job); });
  return describe(*made);
}

template <Message::Side side>
nb::object transfer(const Group& group, nb::handle x, nb::handle peer, nb::handle tag,
                    Truth background) {
  constexpr bool sends = side == Message::Side::send;
  const std::string_view called = sends ? "send" : "recv";
  const std::string_view role = sends ? "dst" : "src";
  const Array array = to_array(called, x, sends ? Access::read : Access::write);
  Message message{side, array.view, any_source, to_int(called, "tag", tag), array.shape};
  if (sends || !peer.is_none()) {
    message.peer = to_int(called, role, peer);
    comm::check_rank(called, role, message.peer, group.size());
  }
  if (background) return start(group, std::move(message), array.owner);
  return nb::int_(value_without_gil([&] { return inside(group).run(std::move(message)); }));
}

nb::bytes broadcast_bytes(const Group& group, const nb::bytes& data, int root) {
  std::string bytes(data.c_str(), data.size());
  without_gil([&] { comm::broadcast_bytes(inside(group), bytes, root); });
  return group.rank() == root ? data : nb::bytes(bytes.data(), bytes.size());
}

nb::list all_gather_bytes(const Group& group, const nb::bytes& data) {
  const std::string_view mine(data.c_str(), data.size());
  const auto all = value_without_gil([&] { return comm::all_gather_bytes(inside(group), mine); });
  nb::list list;
  for (const std::string& each : all) list.append(nb::bytes(each.data(), each.size()));
  return list;
}

std::optional<Group> split(const Group& group, nb::handle color_value, nb::handle key_value) {
  std::optional<std::int64_t> color;
  if (!color_value.is_none()) color = to_int64("split", "color", color_value);
  const std::int64_t key = to_int64("split", "key", key_value);
  return value_without_gil([&] { return group.split(color, key); });
}

Group subgroup(const Group& group, const std::vector<int>& ranks, const std::string& name,
               std::optional<double> timeout, const std::optional<std::string>& label) {
  comm::Timeouts timeouts = inside(group).health().timeouts();
  if (timeout) timeouts.timeout = os::Seconds(*timeout);
  return comm::GroupAccess::wrap(value_without_gil(
      [&] { return comm::subgroup(inside(group), ranks, name, timeouts, label); }));
}

nb::object empty(const Group& group, const std::vector<std::uint64_t>& shape, std::uint8_t code) {
  const auto dtype = static_cast<DType>(code);
  const auto elements = value_without_gil([&] {
    return comm::empty_array(inside(group), dtype, shape, comm::Users::ranks_and_workers);
  });
  return to_byte_array(elements,
                       comm::empty_signature(dtype, shape).count * kernels::size_of(dtype));
}

}  // namespace

nb::class_<Group> bind_group(nb::module_& module) {
  const auto any = nb::arg().none();
  const auto plain = nb::arg();
  return nb::class_<Group>(module, "Group")
      .def_prop_ro("rank", &Group::rank)
      .def_prop_ro("size", &Group::size)
      .def_prop_ro("name", [](const Group& group) { return inside(group).name(); })
      .def(
          "root",
          [](const Group& group, const std::string& called, nb::handle value) {
            return to_root(group, called, value);
          },
          plain, any)
      .def("barrier", barrier, any)
      .def("all_reduce", all_reduce, any, any, any)
      .def("reduce", reduce, any, any, any, any)
      .def("broadcast", broadcast, any, any, any)
      .def("all_gather", transform<Operation::all_gather>, any, any, any, any, any)
      .def("reduce_scatter", transform<Operation::reduce_scatter>, any, any, any, any, any)
      .def("all_to_all", transform<Operation::all_to_all>, any, any, any, any, any)
      .def("gather", transform<Operation::gather>, any, any, any, any, any)
      .def("scatter", from_root<Operation::scatter, comm::scatter_array>, any, any, any)
      .def("share", from_root<Operation::share, comm::share_array>, any, any, any)
      .def("send", transfer<Message::Side::send>, any, any, any, any)
      .def("recv", transfer<Message::Side::recv>, any, any, any, any)
      .def("broadcast_bytes", broadcast_bytes)
      .def("all_gather_bytes", all_gather_bytes)
      .def("split", split, any, any)
      .def("subgroup", subgroup, plain, plain, any, nb::arg("label") = nb::none())
      .def("empty", empty);
}

}  // namespace shoal::python
