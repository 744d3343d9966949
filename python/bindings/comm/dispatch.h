#pragma once

#include "bindings/comm/work.h"
#include "bindings/gil.h"
#include "comm/communicator.h"

namespace shoal::python {

inline comm::Communicator& inside(const Group& group) { return *comm::GroupAccess::unwrap(group); }

/// Runs `call` and returns None, or starts it and returns a PendingCall that keeps `owners` alive.
template <class... Owners>
nb::object dispatch(const Group& group, comm::Call& call, bool background,
                    const Owners&... owners) {
  if (background) {
    return hand_over(PendingCall(inside(group).submit(std::move(call)), nb::make_tuple(owners...)));
  }
  without_gil([&] { inside(group).run(call); });
  return nb::none();
}

/// Returns a PendingCall that keeps `owner` alive, and whose result is the peer.
inline nb::object start(const Group& group, comm::Message message, const nb::object& owner) {
  auto pending = inside(group).submit(std::move(message));
  auto sender = pending->sender();
  return hand_over(PendingCall(std::move(pending), owner, [sender] { return nb::int_(*sender); }));
}

}  // namespace shoal::python
