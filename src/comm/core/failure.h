#pragma once

#include <shoal/setup.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "os/clock.h"

namespace shoal::comm {

/// How long a wait may last.
struct Timeouts {
  os::Seconds timeout = SetupOptions().timeout;
  os::Seconds warn_after{60};
};

enum class FailureKind : std::uint8_t { mismatch, peer, timeout };

/// Why a group broke.
struct Failure {
  FailureKind kind;
  int rank;  ///< The rank at fault.
  std::string message;
  std::uint64_t call = 0;  ///< Nothing is wrong with the collectives before this one.
};

/// A member that will make no more calls.
struct Departure {
  int rank;
  bool failed;      ///< It is known to have been killed, or to have exited with an error.
  std::string how;  ///< Such as "rank 2 (process 123) was killed by SIGKILL".
};

/// One wait's view of its deadline.
class Deadline {
 public:
  explicit Deadline(Timeouts timeouts) : timeouts_(timeouts) {}

  /// Returns the timeout once it is due. Before that, prints one warning if `may_warn`.
  /// `where` names the call, and `missing` the ranks that it waits for.
  std::optional<Failure> check(os::Seconds waited, std::string_view where,
                               std::span<const int> missing, bool may_warn);

 private:
  Timeouts timeouts_;
  bool warned_ = false;
};

/// What the network needs to know of a group, and may tell it.
class GroupState {
 public:
  [[nodiscard]] virtual bool broken() const = 0;

  /// The first cause, unless the group is whole or this rank has merely left it.
  [[nodiscard]] virtual std::optional<Failure> failure() const = 0;

  /// Breaks the group for a failure that another node has found, and tells the rest of. Returns
  /// whether it is the first cause.
  virtual bool adopt(const Failure& failure) = 0;

 protected:
  ~GroupState() = default;
};

/// Such as "ranks 1, 2".
std::string list_ranks(std::span<const int> ranks);

}  // namespace shoal::comm
