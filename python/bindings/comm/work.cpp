#include "bindings/comm/work.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <shoal/error.h>

#include <list>
#include <string>
#include <vector>

#include "bindings/gil.h"
#include "comm/ending.h"
#include "os/self.h"

namespace shoal::python {
namespace {

using BackgroundPtr = std::shared_ptr<Background>;
using Backgrounds = std::list<BackgroundPtr>;

// Never destroyed. Dropping a call's arrays may run any Python code, so a call leaves its list
// before it is destroyed.
struct InFlight {
  Backgrounds held;
  Backgrounds dropped;
  std::size_t sweep_at = 0;
  std::vector<std::pair<std::uint32_t, std::string>> errors;  ///< With the fork generation.
};

InFlight& in_flight() {
  static auto& all = *new InFlight;
  return all;
}

// Of a call that is over. A receive may be left over, and a plain Error means that this rank gave
// the call up.
void keep_error(Background& call) {
  if (call.pending->is_over_and_told() || std::exchange(call.is_awaited, true)) return;
  const auto keep = [](const Error& error) {
    in_flight().errors.emplace_back(os::fork_generation(), error.what());
  };
  try {
    call.pending->wait();
  } catch (const PeerError& error) {
    if (!call.is_receive) keep(error);
  } catch (const Error& error) {
    if (typeid(error) != typeid(Error)) keep(error);
  } catch (const std::exception& error) {
    keep(Error(error.what()));
  }
}

void drop_finished_calls() {
  InFlight& all = in_flight();
  Backgrounds finished;
  for (auto at = all.dropped.begin(); at != all.dropped.end();) {
    const auto call = at++;
    if ((*call)->pending->running()) continue;
    keep_error(**call);
    finished.splice(finished.end(), all.dropped, call);
  }
  all.sweep_at = 2 * all.dropped.size();
}

void wait_without_gil(comm::Pending& pending) {
  pending.running() ? without_gil([&] { pending.wait(); }) : pending.wait();
}

// Waits for all but receives, and returns the errors that nobody has seen.
std::vector<std::string> finish_calls() {
  InFlight& all = in_flight();
  Backgrounds calls = all.dropped;
  calls.insert(calls.end(), all.held.begin(), all.held.end());
  for (const BackgroundPtr& call : calls) {
    comm::Pending& pending = *call->pending;
    if (!call->is_receive && pending.running()) without_gil([&] { pending.wait_until_done(); });
    if (!pending.running() || pending.done()) keep_error(*call);
  }
  std::vector<std::string> messages;
  for (auto& [generation, message] : std::exchange(all.errors, {})) {
    if (generation == os::fork_generation()) messages.push_back(std::move(message));
  }
  return messages;
}

class PendingCall {
 public:
  explicit PendingCall(Background&& call) {
    Backgrounds& held = in_flight().held;
    place_ = held.insert(held.end(), std::make_shared<Background>(std::move(call)));
  }
  PendingCall(const PendingCall&) = delete;
  PendingCall& operator=(const PendingCall&) = delete;
  ~PendingCall() {
    InFlight& all = in_flight();
    if (call().pending->running()) {
      all.dropped.splice(all.dropped.end(), all.held, place_);
      return;
    }
    keep_error(call());
    Backgrounds over;
    over.splice(over.end(), all.held, place_);
  }

  [[nodiscard]] Background& call() const { return **place_; }

  [[nodiscard]] nb::object wait() const {
    Background& self = call();
    try {
      wait_without_gil(*self.pending);
    } catch (const Error&) {
      self.is_awaited = true;
      throw;
    }
    if (self.is_receive) return nb::int_(*self.pending->peer());
    if (!self.result.is_valid()) {
      nb::object made = self.make ? self.make() : nb::none();
      if (!self.result.is_valid()) self.result = std::move(made);
    }
    if (const nb::object finish = self.finish; finish.is_valid()) {
      nb::object finished = finish(self.result);
      // Another thread may have done the same meanwhile.
      if (std::exchange(self.finish, nb::object()).is_valid()) self.result = std::move(finished);
    }
    return self.result;
  }

  [[nodiscard]] bool wait_for(double seconds) const {
    comm::Pending& pending = *call().pending;
    return pending.done() ||
           value_without_gil([&] { return pending.wait_for(os::Seconds(seconds)); });
  }

 private:
  Backgrounds::iterator place_;
};

}  // namespace

nb::object hand_over(Background call) {
  nb::object object = nb::inst_alloc(nb::type<PendingCall>());
  new (nb::inst_ptr<PendingCall>(object)) PendingCall(std::move(call));
  nb::inst_mark_ready(object);
  // Sweeping less often as the list grows keeps the cost per call constant.
  constexpr std::size_t few = 32;
  const std::size_t dropped = in_flight().dropped.size();
  if (dropped > 0 && (dropped < few || dropped >= in_flight().sweep_at)) drop_finished_calls();
  return object;
}

void bind_work(nb::module_& module) {
  module.def("drop_finished_calls", drop_finished_calls);
  module.def("finish_calls", finish_calls);
  module.def("end_groups", comm::end_groups);
  nb::class_<PendingCall>(module, "PendingCall")
      .def("done", [](const PendingCall& self) { return self.call().pending->done(); })
      .def("failed", [](const PendingCall& self) { return self.call().pending->failed(); })
      .def("wait_for", &PendingCall::wait_for)
      .def("wait", &PendingCall::wait)
      .def("mark_as_awaited", [](const PendingCall& self) { self.call().is_awaited = true; })
      .def("then", [](nb::handle_t<PendingCall> self, nb::object finish) {
        nb::inst_ptr<PendingCall>(self)->call().finish = std::move(finish);
        return nb::borrow(self);
      });
}

}  // namespace shoal::python
