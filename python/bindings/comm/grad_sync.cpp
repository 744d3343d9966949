#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "bindings/arguments.h"
#include "bindings/array.h"
#include "bindings/comm/dispatch.h"
#include "bindings/comm/gradients.h"
#include "grad/engine.h"

namespace shoal::python {
namespace {

struct Sync {
  Sync(const Group& group, const Described& described, std::optional<std::size_t> bucket_bytes,
       bool forward) {
    without_gil([&] {
      engine = grad::Engine::create(inside(group), to_parameters(described),
                                    to_grad_options(bucket_bytes, forward));
    });
  }

  std::shared_ptr<grad::Engine> engine;
};

// A negative index wraps to one that the engine refuses, and prints with its sign.
std::size_t to_index(std::string_view called, nb::handle value) {
  return static_cast<std::size_t>(to_int64(called, "the index", value));
}

nb::object gradient(const Sync& sync, std::size_t index) {
  const Buffer buffer = sync.engine->gradient(index);
  return to_byte_array({sync.engine->memory(), buffer.data},
                       buffer.count * kernels::size_of(buffer.dtype));
}

nb::object spare(const Sync& sync, std::size_t index) {
  const Buffer buffer = sync.engine->gradient(index);
  const std::shared_ptr<void>& memory = sync.engine->spare();
  const std::ptrdiff_t offset =
      static_cast<std::byte*>(buffer.data) - static_cast<std::byte*>(sync.engine->memory().get());
  return to_byte_array({memory, static_cast<std::byte*>(memory.get()) + offset},
                       buffer.count * kernels::size_of(buffer.dtype));
}

void use_spare(const Sync& sync, bool is_used) { sync.engine->use_spare(is_used); }

void meet(const Sync& sync, const Group& parent, int kind, bool early) {
  sync.engine->meet(inside(parent), kind, early);
}

void ready(const Sync& sync, nb::handle index) { sync.engine->ready(to_index("ready", index)); }

void wait(const Sync& sync, nb::handle value) {
  const std::size_t index = to_index("wait", value);
  without_gil([&] { sync.engine->wait(index); });
}

void end_step(const Sync& sync) {
  without_gil([&] { sync.engine->end_step(); });
}

nb::dict stats(const Sync& sync) { return to_fields(sync.engine->stats()); }

}  // namespace

std::vector<grad::Parameter> to_parameters(const Described& described) {
  std::vector<grad::Parameter> params;
  for (const auto& [code, shape] : described) params.push_back({static_cast<DType>(code), shape});
  return params;
}

nb::dict to_fields(const GradStats& step) {
  nb::dict fields;
  fields["steps"] = step.steps;
  fields["bucket_bytes"] = step.bucket_bytes;
  fields["background"] = step.background;
  fields["settled"] = step.settled;
  fields["buckets"] = step.buckets;
  fields["order"] = step.order;
  fields["communication"] = step.communication.count();
  fields["hidden"] = step.hidden.count();
  fields["waiting"] = step.waiting.count();
  return fields;
}

void bind_grad_sync(nb::module_& module) {
  const auto any = nb::arg().none();
  const auto plain = nb::arg();
  nb::class_<Sync>(module, "GradSync")
      .def(nb::init<const Group&, const Described&, std::optional<std::size_t>, bool>(), plain,
           plain, any, plain)
      .def("gradient", gradient)
      .def("spare", spare)
      .def("use_spare", use_spare)
      .def("meet", meet)
      .def("ready", ready, any)
      .def("wait", wait, any)
      .def("end_step", end_step)
      .def("stats", stats);
}

}  // namespace shoal::python
