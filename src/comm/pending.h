#pragma once

#include <atomic>
#include <memory>

#include "comm/core/completion.h"
#include "os/clock.h"

namespace shoal::comm {

class Communicator;

/// A call that runs in the background. Keeps its group alive, and gives the call up if it is
/// destroyed before that is done.
class Pending {
 public:
  Pending(const Pending&) = delete;
  Pending& operator=(const Pending&) = delete;
  virtual ~Pending() = default;

  /// If the call is running, leaves the group, so that the call ends and lets go of its arrays.
  void give_up() noexcept;

  /// Whether a thread of this process may still touch the call's arrays.
  [[nodiscard]] bool running() const noexcept;

  /// Also moves the call on, as far as that needs no wait.
  [[nodiscard]] bool done();

  /// Of a call that is done.
  [[nodiscard]] bool failed() const { return completion_.failed(); }

  /// Waits for the call and throws its error.
  void wait();
  void wait_until_done();

  /// Returns whether it is done. A wait that ends by itself is never part of a deadlock.
  [[nodiscard]] bool wait_for(os::Seconds timeout);

  /// Whether wait() has given the outcome to somebody, or the call is another process's.
  [[nodiscard]] bool is_over_and_told() const;

  /// Where the peer of a message will be, once that is done. Null for a collective.
  [[nodiscard]] virtual int* peer() { return nullptr; }

 protected:
  Pending(std::shared_ptr<Communicator> communicator, const Completion& completion)
      : communicator_(std::move(communicator)), completion_(completion) {}

  [[nodiscard]] Communicator& group() const { return *communicator_; }

 private:
  virtual void poll() = 0;
  virtual void block() = 0;
  virtual void block_for(os::Seconds timeout) = 0;
  /// The rank has left its group. Deaf to Ctrl-C.
  virtual void end() noexcept = 0;

  std::shared_ptr<Communicator> communicator_;
  const Completion& completion_;
  std::atomic<bool> was_told_{false};
};

}  // namespace shoal::comm
