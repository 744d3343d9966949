#include <shoal/work.h>

#include <exception>

#include "comm/communicator.h"
#include "os/self.h"

namespace shoal {

Work::Work() noexcept = default;

Work::Work(std::unique_ptr<comm::Pending> pending) noexcept
    : pending_(std::move(pending)),
      exceptions_at_start_(pending_ ? std::uncaught_exceptions() : 0) {}

Work::Work(Work&& other) noexcept = default;

Work& Work::operator=(Work&& other) noexcept {
  Work replaced(std::move(other));
  std::swap(pending_, replaced.pending_);
  std::swap(exceptions_at_start_, replaced.exceptions_at_start_);
  return *this;
}

Work::~Work() {
  if (!pending_ || pending_->is_over_and_told()) return;
  if (std::uncaught_exceptions() > exceptions_at_start_) return;
  try {
    wait();
  } catch (const std::exception& error) {
    os::warn(std::string("a call failed, and nobody waited for it: ") + error.what());
    os::fail_at_exit();
  }
}

bool Work::done() const { return !pending_ || pending_->done(); }

void Work::wait() const {
  if (pending_) pending_->wait();
}

}  // namespace shoal
