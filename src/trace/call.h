#pragma once

#include "os/self.h"
#include "os/wait.h"
#include "trace/recorder.h"

namespace shoal::trace {

/// Records its own lifetime, with how much of that this thread spent in waits.
class TimedCall {
 public:
  explicit TimedCall(const Event& event) : event_(event) {
    event_.owner = os::thread_id();
    event_.start = os::now();
  }
  TimedCall(const TimedCall&) = delete;
  TimedCall& operator=(const TimedCall&) = delete;
  ~TimedCall() {
    event_.end = os::now();
    event_.part = waits_.total().count();
    record(event_);
  }

  Event& event() { return event_; }

 private:
  Event event_;
  os::WaitMeter waits_;
};

}  // namespace shoal::trace
