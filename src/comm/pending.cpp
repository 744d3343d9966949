#include "comm/pending.h"

#include "comm/communicator.h"
#include "trace/call.h"

namespace shoal::comm {

void Pending::give_up() noexcept {
  if (!running()) return;
  communicator_->leave();
  end();
}

bool Pending::running() const noexcept {
  return !completion_.done() && !communicator_->in_forked_child();
}

bool Pending::done() {
  communicator_->check_process();
  os::standing_poll();  // A program may loop on this instead of waiting.
  if (!completion_.done()) poll();
  return completion_.done();
}

bool Pending::wait_for(os::Seconds timeout) {
  if (!done()) block_for(timeout);
  return completion_.done();
}

void Pending::wait_until_done() {
  communicator_->check_process();
  if (!completion_.done()) {
    communicator_->check_not_nested();
    std::optional<trace::TimedCall> timed;
    if (trace::is_on()) {
      timed.emplace(trace::Event{.kind = trace::Kind::wait,
                                 .group = std::string_view(communicator_->name())});
    }
    block();
  }
}

void Pending::wait() {
  wait_until_done();
  was_told_.store(true, std::memory_order_relaxed);
  completion_.rethrow();
}

bool Pending::is_over_and_told() const {
  return was_told_.load(std::memory_order_relaxed) || communicator_->in_forked_child();
}

}  // namespace shoal::comm
