#pragma once

#include <memory>
#include <optional>
#include <string>

#include "comm/deadlock/notice.h"
#include "comm/deadlock/wait_graph.h"
#include "os/clock.h"
#include "os/function_ref.h"

// Turns a cycle of waits on one node into an error.
//
// A process whose threads have all waited for a while posts a WaitReport in each of its groups, and
// reads those of the processes that it waits for. The first to confirm a cycle tells the others on
// it. If a thread outside shoal might still end one of the waits, there is only a warning.
namespace shoal::comm {

/// While it lives, this process posts and reads reports on `board`.
class DeadlockScope {
 public:
  explicit DeadlockScope(Noticeboard board);
  DeadlockScope(const DeadlockScope&) = delete;
  DeadlockScope& operator=(const DeadlockScope&) = delete;
  ~DeadlockScope();

 private:
  Noticeboard board_;
};

/// Lives on a thread's stack for as long as it waits and nothing moves. The wait calls one of the
/// checks at each of its own, after it has looked in vain, and with no lock held. A short wait
/// costs nothing.
class Stall {
 public:
  Stall() = default;
  Stall(const Stall&) = delete;
  Stall& operator=(const Stall&) = delete;
  ~Stall() { end(); }

  /// Returns the message of an error once the wait is known to be part of a deadlock.
  std::optional<std::string> check(os::Seconds waited, os::FunctionRef<Wait()> describe);

  /// For a wait that needs no rank itself: one for a call that another thread runs, or for mail.
  void check_passively(os::Seconds waited);

  /// Says that something has moved.
  void end() {
    if (entry_ != nullptr) remove();
  }

  struct Entry;

 private:
  std::optional<std::string> update(std::optional<Wait> wait);
  void remove() noexcept;

  Entry* entry_ = nullptr;
};

/// The cycle that this process is on, if only another thread could still break it. Otherwise empty.
std::string suspected_deadlock();

}  // namespace shoal::comm
