#pragma once

#include <atomic>
#include <exception>

#include "comm/deadlock/stall.h"
#include "os/wait.h"

namespace shoal::comm {

/// The outcome of a call, set by one thread and awaited by any.
class Completion {
 public:
  void finish(std::exception_ptr error = nullptr) {
    error_ = std::move(error);
    // Release: pairs with the acquire in done(), after which the caller reads the call's output.
    done_.store(true, std::memory_order_release);
    bell_.ring();
  }

  [[nodiscard]] bool done() const { return done_.load(std::memory_order_acquire); }

  /// Needs no deadline of its own: the thread that runs the call has one.
  void wait() {
    Stall stall;
    wait([&](os::Seconds waited) { stall.check_passively(waited); });
  }
  void wait(os::FunctionRef<void(os::Seconds)> check) {
    os::wait_until(bell_, [&] { return done(); }, check);
  }

  /// Returns whether it is done.
  bool wait_for(os::Seconds timeout) {
    const os::Checks clock;
    const auto time_left = [&] { return timeout - clock.elapsed(); };
    os::poll_until(
        bell_, [&] { return done() || time_left().count() <= 0; }, [](os::Seconds /*waited*/) {},
        time_left);
    return done();
  }

  /// Like wait(), but deaf to Ctrl-C.
  void wait_regardless() {
    while (!bell_.sleep_unless([&] { return done(); }, os::check_interval)) {
    }
  }

  /// Of a call that is done.
  [[nodiscard]] bool failed() const { return error_ != nullptr; }

  /// Throws the error of a call that is done, if it has one.
  void rethrow() const {
    if (error_) std::rethrow_exception(error_);
  }

  int source = 0;  ///< Of a receive that is done: its sender.

 private:
  std::atomic<bool> done_{false};
  std::exception_ptr error_;
  os::Bell bell_;
};

}  // namespace shoal::comm
