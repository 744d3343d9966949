#include "bindings/uninterrupted.h"

#include <nanobind/stl/vector.h>

#include <algorithm>
#include <optional>
#include <vector>

#include "bindings/module.h"
#include "os/clock.h"
#include "os/signals.h"

namespace shoal::python {
namespace {

// A wait that lasts longer may be for a rank that is stuck, and Ctrl-C must end it.
constexpr os::Seconds longest_hold{1};

struct Hold {
  os::Clock::time_point since = os::Clock::now();
  std::vector<int> urgent;
  std::vector<int> noted{};
};

thread_local std::optional<Hold> hold;

// For the main thread: the handlers of `signals` run before `action` or after it, or if `urgent` in
// a long wait. Blocking them would not do, since Python runs a handler on the main thread whichever
// thread got the signal.
void uninterrupted(const std::vector<int>& signals, const std::vector<int>& urgent,
                   nb::handle action) {
  PyObject* result = nullptr;
  const auto call = [&] { result = PyObject_CallNoArgs(action.ptr()); };
  if (hold) {
    call();
  } else {
    {
      const os::SignalsNoted noted(signals);
      hold = Hold{.urgent = urgent};
      if (PyErr_CheckSignals() == 0) call();
    }
    for (const int signal : hold->noted) PyErr_SetInterruptEx(signal);
    hold.reset();
    while (const auto signal = os::SignalsNoted::take()) PyErr_SetInterruptEx(*signal);
  }
  if (result == nullptr) throw nb::python_error();
  Py_DECREF(result);
}

}  // namespace

void pass_on_overdue_signals() {
  if (!hold || os::Clock::now() - hold->since <= longest_hold) return;
  while (const auto signal = os::SignalsNoted::take()) {
    if (std::ranges::count(hold->urgent, *signal) > 0) {
      PyErr_SetInterruptEx(*signal);
    } else {
      hold->noted.push_back(*signal);
    }
  }
}

void bind_uninterrupted(nb::module_& module) { module.def("uninterrupted", uninterrupted); }

}  // namespace shoal::python
