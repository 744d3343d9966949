#include "gil.h"

#include <nanobind/nanobind.h>

#include <chrono>
#include <exception>
#include <utility>

#include "os/wait.h"

namespace shoal::python {
namespace {

// Set while this thread is inside without_gil() and does not hold the GIL.
thread_local PyThreadState* released = nullptr;

void release_gil() { released = PyEval_SaveThread(); }

void acquire_gil() {
  parking_at_exit([] { PyEval_RestoreThread(std::exchange(released, nullptr)); });
}

void run_signal_handlers() {
  if (released == nullptr) return;
  acquire_gil();
  std::exception_ptr raised;
  if (PyErr_CheckSignals() != 0) raised = std::make_exception_ptr(nanobind::python_error());
  release_gil();
  if (raised) std::rethrow_exception(raised);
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

void let_signals_interrupt_waits() { os::set_interrupt_check(run_signal_handlers); }

}  // namespace shoal::python
