#pragma once

#include <functional>
#include <memory>

#include "bindings/module.h"
#include "comm/pending.h"

namespace shoal::python {

/// A background call, with the Python objects whose memory it uses. The GIL guards it.
struct Background {
  std::unique_ptr<comm::Pending> pending;
  nb::object arrays{};
  nb::object result{};  ///< The value of wait(). If null: what `make` gives, or None.
  std::function<nb::object()> make{};  ///< Runs once the call is done.
  bool is_receive = false;             ///< Its result is the sender.
  nb::object finish{};                 ///< Turns that value into the final one.
  bool is_awaited = false;             ///< The program has had its chance to see the error.
};

/// Returns a PendingCall. The call goes on if that is dropped.
nb::object hand_over(Background call);

}  // namespace shoal::python
