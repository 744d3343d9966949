// What `DataParallel.shard` and `shoal.torch.share` are built on.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/vector.h>

#include "bindings/array.h"
#include "bindings/comm/dispatch.h"
#include "bindings/comm/gradients.h"
#include "grad/shared_mean.h"

namespace shoal::python {
namespace {

using grad::NodeArray;
using grad::OwnView;
using grad::SharedMean;

// Not a handle that nanobind makes of a Python object: an array may let go of it without the GIL.
template <class T>
struct Held {
  std::shared_ptr<T> value;
};

template <class T>
nb::object held_bytes(const Held<T>& held) {
  return to_byte_array({held.value, held.value->data()}, held.value->size());
}

const std::byte* at_address(std::uintptr_t address) {
  return reinterpret_cast<const std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}

void bind_node_array(nb::module_& module) {
  using Whole = Held<NodeArray>;
  using Own = Held<OwnView>;
  nb::class_<Whole>(module, "NodeArray")
      .def(nb::new_([](const Group& group, std::size_t bytes) {
        return value_without_gil(
            [&] { return Whole{std::make_shared<NodeArray>(inside(group), bytes, bytes)}; });
      }))
      .def("bytes", held_bytes<NodeArray>);
  nb::class_<Own>(module, "OwnView")
      .def(nb::new_([](const Whole& array) { return Own{std::make_shared<OwnView>(array.value)}; }))
      .def("bytes", held_bytes<OwnView>)
      .def("hold",
           [](Own& view, std::size_t at, std::size_t bytes) { view.value->hold({at, bytes}); })
      .def("spoil", [](Own& view) { view.value->spoil(); })
      .def("look", [](Own& view) { return view.value->look(); })
      .def("differs", [](Own& view, std::size_t at,
                         std::size_t bytes) { return view.value->differs({at, bytes}); })
      .def("catch_up",
           [](Own& view, std::size_t at, std::size_t bytes) { view.value->catch_up({at, bytes}); })
      .def("refresh", [](Own& view) { view.value->refresh(); })
      .def("find_changes", [](Own& view) { return view.value->find_changes(); })
      .def("publish", [](Own& view, std::size_t part, std::size_t parts) {
        view.value->publish(part, parts);
      });
}

void make_mean(SharedMean* place, const Group& group, const Described& described,
               std::optional<std::size_t> bucket_bytes, bool forward) {
  without_gil([&] {
    new (place) SharedMean(comm::GroupAccess::unwrap(group), to_parameters(described),
                           to_grad_options(bucket_bytes, forward));
  });
}

void bind_shared_mean(nb::module_& module) {
  const auto plain = nb::arg();
  nb::class_<SharedMean>(module, "SharedMean")
      .def("__init__", make_mean, plain, plain, nb::arg().none(), plain)
      .def("array", [](const SharedMean& mean) { return Held<NodeArray>{mean.node_sum().sums()}; })
      .def("offset",
           [](const SharedMean& mean, std::size_t index) {
             return mean.node_sum().layout().gradients.at(index).place.offset;
           })
      .def("announce", &SharedMean::announce)
      .def("post",
           [](SharedMean& mean, std::size_t index, std::uintptr_t address) {
             without_gil([&] { mean.post(index, at_address(address)); });
           })
      .def("end_step",
           [](SharedMean& mean, int kind) { without_gil([&] { mean.end_step(kind); }); })
      .def("stats", [](const SharedMean& mean) { return to_fields(mean.stats()); });
}

}  // namespace

void bind_shard(nb::module_& module) {
  bind_node_array(module);
  bind_shared_mean(module);
  module.def("node_of", [](const Group& group) {
    return value_without_gil([&] { return comm::GroupAccess::wrap(grad::node_of(inside(group))); });
  });
  module.def("digest", [](std::uintptr_t address, std::size_t bytes) {
    return grad::digest_of({at_address(address), bytes});
  });
  module.def("release_free_memory", os::release_free_memory);
}

}  // namespace shoal::python
