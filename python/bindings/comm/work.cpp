#include "bindings/comm/work.h"

#include "bindings/gil.h"

namespace shoal::python {

Work::Work(std::unique_ptr<comm::Pending> pending, nb::object arrays,
           std::function<nb::object()> result)
    : pending_(std::move(pending)), arrays_(std::move(arrays)), result_(std::move(result)) {}

// Giving up may wait for another Python thread, which is in a call on the same group.
Work::~Work() {
  if (pending_ && pending_->running()) without_gil([&] { pending_->give_up(); });
}

nb::object Work::wait() const {
  if (pending_->running()) {
    without_gil([&] { pending_->wait(); });
  } else {
    pending_->wait();
  }
  return result_ ? result_() : nb::none();
}

void bind_work(nb::module_& module) {
  nb::class_<Work>(module, "Work")
      .def("done", &Work::done)
      .def("failed", &Work::failed)
      .def("wait", &Work::wait);
}

}  // namespace shoal::python
