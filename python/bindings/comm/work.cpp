#include "bindings/comm/work.h"

#include "bindings/gil.h"

namespace shoal::python {
namespace {

nb::handle unclaimed_calls;  // Never freed.

}  // namespace

PendingCall::PendingCall(std::unique_ptr<comm::Pending> pending, nb::object arrays,
                         std::function<nb::object()> result)
    : pending_(std::move(pending)), arrays_(std::move(arrays)), result_(std::move(result)) {}

// Giving up may wait for another Python thread, which is in a call on the same group.
PendingCall::~PendingCall() {
  if (pending_ && pending_->running()) without_gil([&] { pending_->give_up(); });
}

nb::object PendingCall::wait() const {
  if (pending_->running()) {
    without_gil([&] { pending_->wait(); });
  } else {
    pending_->wait();
  }
  return result_ ? result_() : nb::none();
}

bool PendingCall::wait_for(double seconds) const {
  return done() || value_without_gil([&] { return pending_->wait_for(os::Seconds(seconds)); });
}

nb::object hand_over(PendingCall call) {
  nb::object object = nb::cast(std::move(call));
  nb::borrow<nb::set>(unclaimed_calls).add(object);
  return object;
}

void bind_work(nb::module_& module) {
  unclaimed_calls = nb::set().release();
  module.attr("unclaimed_calls") = unclaimed_calls;
  nb::class_<PendingCall>(module, "PendingCall")
      .def("done", &PendingCall::done)
      .def("failed", &PendingCall::failed)
      .def("wait_for", &PendingCall::wait_for)
      .def("wait", &PendingCall::wait);
}

}  // namespace shoal::python
