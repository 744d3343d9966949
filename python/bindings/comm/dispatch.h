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
    return nb::cast(PendingCall(inside(group).submit(std::move(call)), nb::make_tuple(owners...)));
  }
  without_gil([&] { inside(group).run(call); });
  return nb::none();
}

}  // namespace shoal::python
