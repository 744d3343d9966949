#pragma once

#include "bindings/arguments.h"
#include "bindings/comm/work.h"
#include "bindings/gil.h"
#include "comm/communicator.h"

namespace shoal::python {

inline comm::Communicator& inside(const Group& group) { return *comm::GroupAccess::unwrap(group); }

inline int to_root(const Group& group, std::string_view called, nb::handle value) {
  const int root = to_int(called, "root", value);
  comm::check_rank(called, "root", root, group.size());
  return root;
}

/// Runs `call` and returns `result`, or starts it and returns a PendingCall that keeps both objects
/// alive.
inline nb::object dispatch(const Group& group, comm::Call& call, bool background, nb::handle result,
                           nb::handle arrays = {}) {
  if (background) {
    return hand_over({.pending = inside(group).submit(std::move(call)),
                      .arrays = nb::borrow(arrays),
                      .result = nb::borrow(result)});
  }
  without_gil([&] { inside(group).run(call); });
  return nb::borrow(result);
}

/// The same for a `body` of the caller's, whose result `make` gives.
template <class Body, class Make>
nb::object dispatch(const Group& group, const comm::Signature& signature, Body body, Make make,
                    bool background, nb::handle arrays, comm::Communicator::Start start = {}) {
  if (background) {
    return hand_over({.pending = inside(group).submit(signature, std::move(body), start),
                      .arrays = nb::borrow(arrays),
                      .make = std::move(make)});
  }
  without_gil([&] { inside(group).run(signature, body, start); });
  return make();
}

/// Returns a PendingCall that keeps `owner` alive, or None for a send that is done already.
inline nb::object start(const Group& group, comm::Message&& message, nb::object owner) {
  const bool is_receive = message.side == comm::Message::Side::recv;
  auto pending = inside(group).submit(std::move(message));
  if (!pending) return nb::none();
  return hand_over(
      {.pending = std::move(pending), .arrays = std::move(owner), .is_receive = is_receive});
}

}  // namespace shoal::python
