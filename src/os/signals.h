#pragma once

#include <csignal>
#include <initializer_list>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "os/fd.h"

namespace shoal::os {

/// Blocks all signals in this thread while it lives.
class AllSignalsBlocked {
 public:
  AllSignalsBlocked();
  AllSignalsBlocked(const AllSignalsBlocked&) = delete;
  AllSignalsBlocked& operator=(const AllSignalsBlocked&) = delete;
  ~AllSignalsBlocked();

 private:
  sigset_t before_{};
};

/// While it lives, these signals are only noted, whichever thread they reach. A process may have
/// one at a time.
class SignalsNoted {
 public:
  explicit SignalsNoted(std::span<const int> signals);
  SignalsNoted(const SignalsNoted&) = delete;
  SignalsNoted& operator=(const SignalsNoted&) = delete;
  ~SignalsNoted();

  /// One of those that have come, which it then forgets. It works after the end too.
  static std::optional<int> take();

 private:
  std::vector<std::pair<int, struct sigaction>> before_;
};

/// Turns signals into a readable descriptor, for a single-threaded process. They stay blocked for
/// good. One that the process was started to ignore, as under nohup, stays ignored.
class SignalQueue {
 public:
  struct Signal {
    int number;
    /// Zero for a terminal. For SIGCHLD, the first child to end since the last one was taken.
    int sender;
  };

  explicit SignalQueue(std::initializer_list<int> signals);

  [[nodiscard]] int fd() const { return fd_.get(); }
  [[nodiscard]] std::optional<Signal> take() const;

 private:
  Fd fd_;
};

void signal_process(int pid, int signal);

/// Ends this process as `signal` would have, had it not been queued.
void die_of(int signal);

/// Signals `leader` and the process group that it started, each once, even if it has left that.
void signal_with_group(int leader, int signal);

}  // namespace shoal::os
