#include <shoal/work.h>

#include <exception>

#include "comm/communicator.h"

namespace shoal {

Work::Work() noexcept = default;

Work::Work(std::unique_ptr<comm::Pending> pending) noexcept
    : pending_(std::move(pending)), exceptions_at_start_(std::uncaught_exceptions()) {}

Work::Work(Work&& other) noexcept = default;

Work& Work::operator=(Work&& other) noexcept {
  Work replaced(std::move(other));
  std::swap(pending_, replaced.pending_);
  std::swap(exceptions_at_start_, replaced.exceptions_at_start_);
  return *this;
}

Work::~Work() {
  if (std::uncaught_exceptions() > exceptions_at_start_) return;
  try {
    wait();
  } catch (...) {  // NOLINT(bugprone-empty-catch): a broken group throws again in its next call.
  }
}

bool Work::done() const { return !pending_ || pending_->done(); }

void Work::wait() const {
  if (pending_) pending_->wait();
}

}  // namespace shoal
