#pragma once

#include <atomic>
#include <exception>

namespace shoal::comm {

/// The outcome of a call, set by one thread and read by any. Its owner may destroy it as soon as it
/// is done.
class Completion {
 public:
  void finish(std::exception_ptr error = nullptr) {
    error_ = std::move(error);
    // Release: pairs with the acquire in done(), after which the caller reads the call's output.
    done_.store(true, std::memory_order_release);
  }

  [[nodiscard]] bool done() const { return done_.load(std::memory_order_acquire); }

  /// Of a call that is done.
  [[nodiscard]] bool failed() const { return error_ != nullptr; }

  /// Throws the error of a call that is done, if it has one.
  void rethrow() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  std::atomic<bool> done_{false};
  std::exception_ptr error_;
};

}  // namespace shoal::comm
