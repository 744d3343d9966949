#include <fmt/format.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <stdexcept>

#include "bindings/arguments.h"
#include "bindings/array.h"
#include "bindings/comm/dispatch.h"
#include "comm/objects.h"
#include "comm/subgroups.h"

namespace shoal::python {
namespace {

using comm::Call;
using comm::Operation;

nb::object barrier(const Group& group, Truth background) {
  Call call(Operation::barrier);
  return dispatch(group, call, background, nb::none());
}

// Returns NotImplemented for a number, as does broadcast().
nb::object reduce_arrays(const Group& group, Operation operation, nb::handle x, int root,
                         nb::handle op, nb::handle out, bool background) {
  const std::string_view called = comm::name_of(operation);
  const Op reduction = to_op(called, op);
  if (is_number(x)) return nb::borrow(Py_NotImplemented);
  const bool has_result = operation == Operation::all_reduce || group.rank() == root;
  if (out.is_none() || !has_result) {
    Array array = to_array(called, x, has_result ? Access::write : Access::read);
    Call call(operation, {}, std::move(array.view), root, reduction);
    call.shape = array.shape;
    return dispatch(group, call, background, x, array.owner);
  }
  Array input = to_array(called, x, Access::read);
  Array output = to_array(called, out, Access::write);
  if (!input.shape.matches(output.shape)) {
    throw std::invalid_argument(fmt::format("{}: out must have shape {}, but has {}.", called,
                                            nb::str(nb::tuple(x.attr("shape"))).c_str(),
                                            nb::str(nb::tuple(out.attr("shape"))).c_str()));
  }
  Call call(operation, std::move(input.view), std::move(output.view), root, reduction);
  call.is_out_of_place = true;
  call.shape = input.shape;
  return dispatch(group, call, background, out, input.owner);
}

nb::object all_reduce(const Group& group, nb::handle x, nb::handle op, nb::handle out,
                      Truth background) {
  return reduce_arrays(group, Operation::all_reduce, x, 0, op, out, background);
}

nb::object reduce(const Group& group, nb::handle x, nb::handle root, nb::handle op, nb::handle out,
                  Truth background) {
  return reduce_arrays(group, Operation::reduce, x, to_root(group, "reduce", root), op, out,
                       background);
}

nb::object broadcast(const Group& group, nb::handle x, nb::handle root_value, Truth background) {
  const int root = to_root(group, "broadcast", root_value);
  if (is_number(x)) return nb::borrow(Py_NotImplemented);
  const Access access = group.rank() == root ? Access::read : Access::write;
  Call call(Operation::broadcast, {}, {}, root);
  if (!nb::isinstance<nb::list>(x) && !nb::isinstance<nb::tuple>(x)) {
    Array array = to_records("broadcast", x, access);
    call.out = std::move(array.view);
    call.shape = array.shape;
    return dispatch(group, call, background, x, array.owner);
  }
  nb::list owners;
  std::vector<comm::View> views;
  for (const nb::handle item : x) {
    const Array array = to_records("broadcast", item, access);
    owners.append(array.owner);
    views.push_back(array.view);
    call.shapes.push_back(array.shape);
    call.extents.push_back(comm::list_extent(array.view.dtype(), array.view.count()));
  }
  call.out = comm::View::joined(views);
  return dispatch(group, call, background, x, owners);
}

// A call from `x` into `out`, which is None on a rank that gets no result. `counts` are the
// elements of each rank's part of `x`, or empty.
template <Operation operation>
nb::object transform(const Group& group, nb::handle x, nb::handle out, nb::handle root,
                     nb::handle op, std::vector<std::size_t> counts, Truth background) {
  constexpr std::string_view called = comm::name_of(operation);
  const auto convert = operation == Operation::reduce_scatter ? to_array : to_records;
  const Array input = convert(called, x, Access::read);
  const Array output =
      out.is_none() ? Array{.view = {}, .owner = nb::none()} : convert(called, out, Access::write);
  if (!out.is_none() && output.shape.type() != input.shape.type()) {
    throw std::invalid_argument(fmt::format("{}: out must have dtype {}, but has {}.", called,
                                            nb::str(nb::getattr(x, "dtype")).c_str(),
                                            nb::str(nb::getattr(out, "dtype")).c_str()));
  }
  Call call(operation, input.view, output.view, to_root(group, called, root), to_op(called, op));
  call.shape = counts.empty() ? comm::Shape::from_code(input.shape.type()) : input.shape;
  call.in_counts = std::move(counts);
  if (auto shape = shape_of(input); shape.size() > 1) call.extents = std::move(shape);
  return dispatch(group, call, background, out, input.owner);
}

nb::bytes broadcast_bytes(const Group& group, const nb::bytes& data, int root) {
  std::string bytes(data.c_str(), data.size());
  without_gil([&] { comm::broadcast_bytes(inside(group), bytes, root); });
  return group.rank() == root ? data : nb::bytes(bytes.data(), bytes.size());
}

nb::list gather_bytes(const Group& group, const nb::bytes& data, std::optional<int> root) {
  const std::string_view mine(data.c_str(), data.size());
  const auto all = value_without_gil([&] { return comm::gather_bytes(inside(group), mine, root); });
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
      .def("all_reduce", all_reduce, any, any, any, any)
      .def("reduce", reduce, any, any, any, any, any)
      .def("broadcast", broadcast, any, any, any)
      .def("all_gather", transform<Operation::all_gather>, any, any, any, any, plain, any)
      .def("reduce_scatter", transform<Operation::reduce_scatter>, any, any, any, any, plain, any)
      .def("all_to_all", transform<Operation::all_to_all>, any, any, any, any, plain, any)
      .def("gather", transform<Operation::gather>, any, any, any, any, plain, any)
      .def("broadcast_bytes", broadcast_bytes)
      .def("gather_bytes", gather_bytes, plain, any)
      .def("split", split, any, any)
      .def("subgroup", subgroup, plain, plain, any, nb::arg("label") = nb::none())
      .def("empty", empty);
}

}  // namespace shoal::python
