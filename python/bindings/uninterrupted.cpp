#include "bindings/uninterrupted.h"

#include <nanobind/stl/vector.h>

#include <optional>
#include <vector>

#include "bindings/module.h"
#include "os/clock.h"
#include "os/signals.h"

namespace shoal::python {
namespace {

// A wait that lasts longer may be for a rank that is stuck, and Ctrl-C must end it.
constexpr os::Seconds longest_hold{1};

thread_local std::optional<os::Clock::time_point> holding_since;

void pass_on_signals() {
  while (const auto signal = os::SignalsNoted::take()) PyErr_SetInterruptEx(*signal);
}

// For the main thread: the handlers of `signals` run before `action` or after it. Blocking them
// would not do, since Python runs a handler on the main thread whichever thread got the signal.
void uninterrupted(const std::vector<int>& signals, nb::handle action) {
  PyObject* result = nullptr;
  const auto call = [&] { result = PyObject_CallNoArgs(action.ptr()); };
  if (holding_since) {
    call();
  } else {
    {
      const os::SignalsNoted noted(signals);
      holding_since = os::Clock::now();
      if (PyErr_CheckSignals() == 0) call();
      holding_since.reset();
    }
    pass_on_signals();
  }
  if (result == nullptr) throw nb::python_error();
  Py_DECREF(result);
}

}  // namespace

void pass_on_overdue_signals() {
  if (holding_since && os::Clock::now() - *holding_since > longest_hold) pass_on_signals();
}

void bind_uninterrupted(nb::module_& module) { module.def("uninterrupted", uninterrupted); }

}  // namespace shoal::python
