#include "gil.h"

#include <nanobind/nanobind.h>

#include <chrono>
#include <exception>
#include <thread>
#include <utility>

#include "os/wait.h"

namespace shoal::python {
namespace {

// Set while this thread is inside without_gil() and does not hold the GIL.
thread_local PyThreadState* released = nullptr;

void release_gil() { released = PyEval_SaveThread(); }

// Before 3.14, Python ends a daemon thread that wants the GIL during shutdown by unwinding its
// stack, which aborts the process in any `catch (...)`. Like 3.14, this parks the thread instead.
void acquire_gil() {
  struct ParkIfUnwinding {
    ParkIfUnwinding() = default;
    ParkIfUnwinding(const ParkIfUnwinding&) = delete;
    ParkIfUnwinding& operator=(const ParkIfUnwinding&) = delete;
    ~ParkIfUnwinding() {
      if (acquired) return;
      for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
    }
    bool acquired = false;
  } guard;
  PyEval_RestoreThread(std::exchange(released, nullptr));
  guard.acquired = true;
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
