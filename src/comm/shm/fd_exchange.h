#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "os/clock.h"
#include "os/fd.h"
#include "os/function_ref.h"

// Passes a memory file from one process, the host, to its guests over a named socket.
namespace shoal::comm {

struct Guest {
  std::int32_t rank;
  std::int32_t size;
  std::int32_t pid;
};

/// Runs every os::check_interval with the time waited so far, and throws to end the wait.
using Watch = os::FunctionRef<void(os::Seconds)>;

/// Returns the reason to turn a guest away, if there is one.
using Admit = os::FunctionRef<std::optional<std::string>(const Guest&)>;

/// Gives `file` to `guests` admitted guests, then closes the listener. Connections that say nothing
/// or nonsense are ignored. Returns early, with the reason, once a guest has been turned away.
std::optional<std::string> hand_out(os::Fd listener, const os::Fd& file, int guests, Admit admit,
                                    Watch watch);

/// Waits for the host under `name` and returns its file, or no descriptor if the host has ended
/// before it answered. Throws MismatchError if it turns this guest away.
os::Fd fetch(std::string_view name, int rank, int size, Watch watch);

/// A socket name made from a random number.
std::string name_from(std::uint64_t nonce);

}  // namespace shoal::comm
