#pragma once

#include <functional>
#include <memory>

#include "bindings/module.h"
#include "comm/communicator.h"

namespace shoal::python {

/// A background call, with the Python objects whose memory it uses.
class PendingCall {
 public:
  /// `result` makes the value of wait(), once the call is done. Without one, that is None.
  PendingCall(std::unique_ptr<comm::Pending> pending, nb::object arrays,
              std::function<nb::object()> result = {});
  PendingCall(PendingCall&&) = default;
  PendingCall& operator=(PendingCall&&) = delete;
  ~PendingCall();

  [[nodiscard]] bool done() const { return pending_->done(); }
  /// Of one that is done.
  [[nodiscard]] bool failed() const { return pending_->failed(); }
  [[nodiscard]] nb::object wait() const;
  /// Returns whether it is done.
  [[nodiscard]] bool wait_for(double seconds) const;

 private:
  std::unique_ptr<comm::Pending> pending_;
  nb::object arrays_;
  std::function<nb::object()> result_;
};

/// Also puts it into the set `unclaimed_calls`, from which its holder takes it. A signal handler
/// may raise before it has one, and must not end the call by that.
nb::object hand_over(PendingCall call);

}  // namespace shoal::python
