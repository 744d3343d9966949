#include "bindings/gil.h"

#include <nanobind/nanobind.h>
#include <nanobind/stl/vector.h>
#include <shoal/error.h>

#include <chrono>
#include <exception>
#include <utility>

#include "bindings/uninterrupted.h"
#include "os/self.h"
#include "os/threads.h"
#include "os/wait.h"

namespace shoal::python {
namespace {

// Set while this thread is inside without_gil() and does not hold the GIL.
thread_local PyThreadState* released = nullptr;

void release_gil() { released = PyEval_SaveThread(); }

void acquire_gil() {
  parking_at_exit([] { PyEval_RestoreThread(std::exchange(released, nullptr)); });
}

// From within a wait. Any Python code may run a signal handler, and that may fork.
void with_gil(os::FunctionRef<void()> body) {
  if (released == nullptr) return;
  const std::uint32_t generation = os::fork_generation();
  acquire_gil();
  std::exception_ptr raised;
  try {
    body();
  } catch (const std::exception&) {
    raised = std::current_exception();
  }
  release_gil();
  if (raised) std::rethrow_exception(raised);
  if (os::fork_generation() != generation) {
    throw Error("a signal handler forked during this call, which goes on only in the parent.");
  }
}

void run_signal_handlers() {
  with_gil([] {
    pass_on_overdue_signals();
    if (PyErr_CheckSignals() != 0) throw nanobind::python_error();
  });
}

std::vector<int> idle_threads() {
  std::vector<int> threads;
  with_gil([&] {
    const nanobind::object ask =
        nanobind::module_::import_("shoal._base.background").attr("idle_threads");
    threads = nanobind::cast<std::vector<int>>(ask());
  });
  return threads;
}

}  // namespace

void park() {
  for (;;) os::sleep_for(std::chrono::hours(1));
}

void without_gil(os::FunctionRef<void()> body) {
  release_gil();
  try {
    body();
  } catch (...) {
    acquire_gil();
    throw;
  }
  acquire_gil();
}

void connect_waits_to_python() {
  os::set_interrupt_check(run_signal_handlers);
  os::set_idle_threads(idle_threads);
}

}  // namespace shoal::python
