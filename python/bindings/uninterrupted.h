#pragma once

namespace shoal::python {

/// For a wait that is about to run Python's signal handlers. If this thread has been inside
/// `uninterrupted` for too long, hands Python the urgent signals that were held back.
void pass_on_overdue_signals();

}  // namespace shoal::python
