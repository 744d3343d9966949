// The calls whose result has a size that a rank learns only on the way. Unless they are given
// `out`, they return what from_new() in _base/arrays.py takes.
#include <fmt/format.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <stdexcept>

#include "bindings/array.h"
#include "bindings/comm/dispatch.h"
#include "comm/objects.h"

namespace shoal::python {
namespace {

using RowCounts = std::vector<std::size_t>;

// With `as_rows`, an array of no axes counts as one row.
comm::ArrayInfo info_of(std::string_view called, const Array& array, bool as_rows) {
  comm::check_input(called, array.view);
  std::vector<std::uint64_t> shape = shape_of(array);
  if (shape.size() >= comm::ArrayInfo::max_axes) {
    throw std::invalid_argument(fmt::format("{}: an array may have {} axes at most.", called,
                                            comm::ArrayInfo::max_axes - 1));
  }
  if (as_rows && shape.empty()) shape.push_back(1);
  if (array.shape.type() != 0) shape.push_back(array.record_bytes);
  comm::ArrayInfo info{.dtype = array.view.dtype(),
                       .kind = static_cast<std::uint8_t>(array.is_tensor),
                       .axes = static_cast<std::uint8_t>(shape.size()),
                       .type = array.shape.type()};
  std::ranges::copy(shape, info.extents.begin());
  return info;
}

// Empty unless it has records.
std::string pickled_dtype(const Array& array) {
  if (array.shape.type() == 0) return {};
  static LazyImport dumps{"pickle", "dumps"};
  const auto bytes = nb::cast<nb::bytes>(dumps.get()(array.owner.attr("dtype")));
  return {bytes.c_str(), bytes.size()};
}

std::optional<comm::GivenArray> to_given(std::string_view called, nb::handle out) {
  if (out.is_none()) return std::nullopt;
  const Array array = to_records(called, out, Access::write);
  comm::check_output(called, array.view);
  return comm::GivenArray{array.view, info_of(called, array, false)};
}

template <class Body>
nb::object make_array(const Group& group, const comm::Signature& signature, const Body& body,
                      bool background, nb::handle arrays) {
  const auto made = std::make_shared<comm::NewArray>();
  const auto describe = [made]() -> nb::object {
    if (!made->elements) return nb::none();
    const comm::ArrayInfo& info = made->info;
    return nb::make_tuple(
        to_byte_array(made->elements, info.count() * kernels::size_of(info.dtype)),
        static_cast<int>(info.dtype), std::vector(info.shape().begin(), info.shape().end()),
        info.kind != 0, nb::bytes(made->remark.data(), made->remark.size()));
  };
  return dispatch(
      group, signature, [made, body](comm::Collectives& all) { *made = body(all); }, describe,
      background, arrays);
}

// Sets `owner` on the root.
comm::RootArray to_root_array(const Group& group, std::string_view called, nb::handle x,
                              nb::handle root_value, nb::object& owner) {
  const int root = to_root(group, called, root_value);
  if (group.rank() != root) return {root};
  const Array array = to_records(called, x, Access::read);
  owner = array.owner;
  return {root, array.view, info_of(called, array, false), pickled_dtype(array)};
}

nb::object share(const Group& group, nb::handle x, nb::handle root, Truth background) {
  nb::object owner = nb::none();
  const comm::RootArray source = to_root_array(group, "share", x, root, owner);
  return make_array(
      group, {.operation = comm::Operation::share, .root = source.root},
      [source](comm::Collectives& all) { return comm::share_array(all, source); }, background,
      owner);
}

nb::object scatter(const Group& group, nb::handle x, nb::handle root, nb::handle out,
                   RowCounts counts, Truth background) {
  nb::object owner = nb::none();
  comm::RootArray source = to_root_array(group, "scatter", x, root, owner);
  source.counts = std::move(counts);
  const auto body = [source, given = to_given("scatter", out)](comm::Collectives& all) {
    return comm::scatter_array(all, source, given);
  };
  return make_array(group, {.operation = comm::Operation::scatter, .root = source.root}, body,
                    background, nb::make_tuple(owner, out));
}

// A call in which the ranks' arrays may differ in their number of rows, and in nothing else.
template <class Body>
nb::object move_rows(const Group& group, comm::Operation operation, int root, nb::handle x,
                     nb::handle out, bool background, const Body& body) {
  const std::string_view called = comm::name_of(operation);
  const Array array = to_records(called, x, Access::read);
  const comm::GivenArray mine{array.view, info_of(called, array, true)};
  const auto row = mine.info.shape().subspan(1);
  const comm::Signature signature{.operation = operation,
                                  .form = comm::Form::rows,
                                  .dtype = array.view.dtype(),
                                  .root = root,
                                  .extents = {row.begin(), row.end()},
                                  .shape = comm::Shape::from_code(array.shape.type())};
  const auto run = [mine, body, given = to_given(called, out),
                    remark = pickled_dtype(array)](comm::Collectives& all) {
    comm::NewArray made = body(all, mine, given);
    made.remark = remark;
    return made;
  };
  return make_array(group, signature, run, background, nb::make_tuple(array.owner, out));
}

nb::object gather_rows(const Group& group, nb::handle x, std::optional<int> root, nb::handle out,
                       Truth background) {
  return move_rows(group, root ? comm::Operation::gather : comm::Operation::all_gather,
                   root.value_or(0), x, out, background,
                   [root](comm::Collectives& all, const auto& mine, const auto& given) {
                     return comm::gather_rows(all, mine, root, given);
                   });
}

nb::object exchange_rows(const Group& group, nb::handle x, const RowCounts& counts, nb::handle out,
                         Truth background) {
  return move_rows(group, comm::Operation::all_to_all, 0, x, out, background,
                   [counts](comm::Collectives& all, const auto& mine, const auto& given) {
                     return comm::exchange_rows(all, mine, counts, given);
                   });
}

}  // namespace

void bind_new_arrays(nb::class_<Group>& group) {
  const auto any = nb::arg().none();
  const auto plain = nb::arg();
  group.def("share", share, any, any, any)
      .def("scatter", scatter, any, any, any, plain, any)
      .def("gather_rows", gather_rows, any, any, any, any)
      .def("exchange_rows", exchange_rows, any, plain, any, any);
}

}  // namespace shoal::python
