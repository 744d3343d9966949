#pragma once

#include <optional>
#include <utility>

#include "os/function_ref.h"

namespace shoal::python {

[[noreturn]] void park();

/// For a call of Python's C API that may take the GIL, and that throws nothing. Before 3.14, Python
/// ends a daemon thread that wants the GIL during shutdown by unwinding its stack, which aborts the
/// process in any `catch (...)`. Like 3.14, this parks the thread instead.
template <class Call>
void parking_at_exit(Call call) {
  struct ParkIfUnwinding {
    ParkIfUnwinding() = default;
    ParkIfUnwinding(const ParkIfUnwinding&) = delete;
    ParkIfUnwinding& operator=(const ParkIfUnwinding&) = delete;
    ~ParkIfUnwinding() {
      if (!has_returned) park();
    }
    bool has_returned = false;
  } guard;
  call();
  guard.has_returned = true;
}

/// Runs `body` with the GIL released. Its waits run Python's signal handlers, and throw what those
/// raise.
void without_gil(os::FunctionRef<void()> body);

/// Like that, for a `body` with a result.
template <class Body>
auto value_without_gil(Body body) {
  std::optional<decltype(body())> value;
  without_gil([&] { value.emplace(body()); });
  return std::move(*value);  // NOLINT(bugprone-unchecked-optional-access): else it has thrown.
}

/// Lets waits run signal handlers, and ask which of the package's threads are idle.
void connect_waits_to_python();

}  // namespace shoal::python
