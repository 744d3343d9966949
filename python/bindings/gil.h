#pragma once

#include "os/function_ref.h"

namespace shoal::python {

/// Runs `body` with the GIL released. Its waits run Python's signal handlers, and throw what those
/// raise.
void without_gil(os::FunctionRef<void()> body);

void let_signals_interrupt_waits();

}  // namespace shoal::python
