#include "launch/supervisor.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <map>
#include <optional>

#include "launch/ranks.h"
#include "os/child.h"
#include "os/signals.h"

namespace shoal::launch {
namespace {

// After a failure, the other ranks get this long to notice it and say what they were doing.
constexpr os::Seconds time_to_notice{1};

class Supervisor {
 public:
  Supervisor(const Job& job, const os::Fd& lifeline) : job_(job), lifeline_(lifeline) {}

  int run() {
    const std::vector<os::Command> commands = rank_commands(job_);
    for (int rank = 0; rank < job_.ranks; ++rank) {
      running_[os::spawn(commands[static_cast<std::size_t>(rank)])] = rank;
    }
    while (!running_.empty()) {
      const auto ready = os::readable(std::array{lifeline_.get(), signals_.fd()},
                                      std::min(terminate_at_, kill_at_) - now());
      if (!ready.empty() && ready.front() == 0 && !read_lifeline()) return 1;
      read_signals();
      escalate();
    }
    return status_.value_or(0);
  }

 private:
  [[nodiscard]] os::Seconds now() const { return os::Clock::now() - start_; }

  bool read_lifeline() {
    const std::string signals = os::read_some(lifeline_.get());
    for (const char signal : signals) forward(signal);
    return !signals.empty();
  }

  void read_signals() {
    while (const auto signal = signals_.take()) {
      if (signal->number != SIGCHLD) continue;
      // The sender ended first, and so is the cause if several have failed by now.
      if (const auto first = os::collect_child(signal->sender)) note_ending(*first);
      while (const auto next = os::collect_child()) note_ending(*next);
    }
  }

  void note_ending(const os::Collected& child) {
    const auto rank = running_.extract(child.pid);
    if (!rank || child.ending.clean() || status_) return;
    status_ = child.ending.shell_status();
    os::warn(fmt::format("rank {} {}{}", rank.mapped(), child.ending.describe(),
                         running_.empty() ? "" : "; stopping the other ranks"));
    if (kill_at_ == os::forever) terminate_at_ = now() + time_to_notice;
  }

  void forward(int signal) {
    if (signal == SIGUSR1 || signal == SIGUSR2) {
      for (const auto& entry : running_) os::signal_process(entry.first, signal);
    } else if (signal == SIGTSTP || signal == SIGCONT) {
      signal_all(signal == SIGTSTP ? SIGSTOP : SIGCONT);
    } else if (signal == SIGINT && std::exchange(interrupted_, true)) {
      kill_at_ = now();
    } else {
      ask_to_stop(signal);
    }
  }

  void ask_to_stop(int signal) {
    signal_all(signal);
    signal_all(SIGCONT);  // A stopped rank could not act on it.
    terminate_at_ = os::forever;
    kill_at_ = std::min(kill_at_, now() + job_.grace);
  }

  void escalate() {
    if (now() >= terminate_at_) ask_to_stop(SIGTERM);
    if (now() < kill_at_) return;
    signal_all(SIGKILL);
    kill_at_ = now() + os::Seconds(1);
  }

  void signal_all(int signal) const {
    for (const auto& entry : running_) os::signal_with_group(entry.first, signal);
  }

  const Job& job_;
  const os::Fd& lifeline_;
  os::SignalQueue signals_{SIGCHLD};
  os::Clock::time_point start_ = os::Clock::now();
  std::map<int, int> running_;  ///< Ranks by process id.
  std::optional<int> status_;
  os::Seconds terminate_at_ = os::forever;
  os::Seconds kill_at_ = os::forever;
  bool interrupted_ = false;
};

}  // namespace

int supervise(const Job& job, const os::Fd& lifeline) {
  try {
    return Supervisor(job, lifeline).run();
  } catch (const os::SpawnError& error) {
    os::warn(error.what());
    return error.shell_status();
  }
}

}  // namespace shoal::launch
