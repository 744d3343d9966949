#include "launch/supervisor.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <thread>
#include <utility>

#include "launch/ranks.h"
#include "launch/relay.h"
#include "os/child.h"
#include "os/guardian.h"
#include "os/limits.h"
#include "os/self.h"
#include "os/signals.h"
#include "os/socket.h"

namespace shoal::launch {
namespace {

// After a failure, the other ranks get this long to notice it and say what they were doing.
constexpr os::Seconds time_to_notice{1};

constexpr int timeout_status = 124;  // As with timeout(1).

bool asks_to_stop(int signal) {
  return signal == SIGHUP || signal == SIGINT || signal == SIGQUIT || signal == SIGTERM;
}

// Runs a Relay on a thread, so that a reader who stalls does not stall supervision. The thread may
// be stuck in a write for good, so nobody waits for that: it ends with the guardian at the latest.
class RelayThread {
 public:
  explicit RelayThread(Relay relay) : relay_(std::make_shared<Relay>(std::move(relay))) {
    os::Pipe orders = os::make_pipe();
    os::Pipe running = os::make_pipe();
    orders_ = std::move(orders.write_end);
    ended_ = std::move(running.read_end);
    struct Ends {
      os::Fd orders;
      os::Fd running;
    };
    auto owned =
        std::make_shared<Ends>(Ends{std::move(orders.read_end), std::move(running.write_end)});
    thread_ = os::start_thread("shoal-relay", [shared = relay_, ends = std::move(owned)] {
      if (!shared->run(ends->orders)) os::write_all(ends->running.get(), "lost");
    });
  }
  RelayThread(const RelayThread&) = delete;
  RelayThread& operator=(const RelayThread&) = delete;
  ~RelayThread() {
    if (thread_.joinable()) thread_.detach();
  }

  // Returns a descriptor that closes once all output, and then `last_words`, has been written. If
  // some was lost, it has bytes to read.
  int finish(std::string_view last_words) {
    os::write_all(std::exchange(orders_, {}).get(), last_words);
    return ended_.get();
  }

  // For when that has closed. A process that outlives the job would die of SIGPIPE without a
  // reader, so one stays behind for as long as it is needed.
  void leave_for_survivors() {
    thread_.join();
    if (relay_->has_writers()) os::leave_running("job-output", [&] { relay_->run_to_the_end(); });
  }

 private:
  std::shared_ptr<Relay> relay_;
  os::Fd orders_;
  os::Fd ended_;
  std::thread thread_;
};

class Supervisor {
 public:
  Supervisor(const Job& job, const os::Fd& lifeline) : job_(job), lifeline_(lifeline) {}

  int run() {
    RelayThread relay(start_ranks());
    while (!running_.empty()) {
      if (!wait_until(std::min({cause_ ? os::forever : job_.timeout, terminate_at_, kill_at_})))
        return 1;
      escalate();
    }
    // A rank's helper may still be flushing, and the program behind a wrapper script saving its
    // state.
    const os::Seconds limit = kill_at_ == os::forever ? now() + time_to_notice : kill_at_;
    while (os::has_children() && now() < std::min(limit, kill_at_)) {
      if (!wait_until(std::min(limit, kill_at_))) return 1;
    }
    const bool ends_well = !cause_ && !told_to_stop_;
    if (!ends_well) os::end_descendants();
    const int output_status = wait_for_output(relay.finish(cause_ ? cause_->message : ""));
    if (ends_well && output_status == 0) relay.leave_for_survivors();
    return cause_ ? cause_->status : output_status;
  }

 private:
  struct Cause {
    int status;
    std::string message;
  };

  [[nodiscard]] os::Seconds now() const { return os::Clock::now() - start_; }

  Relay start_ranks() {
    const auto users_limit = os::limit_on(os::Resource::open_files).soft;
    Relay relay(job_);
    const std::uint64_t needed = relay.descriptors_per_rank() * job_.ranks;
    os::raise_open_files(needed + 256);
    if (needed > os::limit_on(os::Resource::open_files).soft.value_or(needed)) {
      throw Error(fmt::format("the output of {} ranks takes {} open files, but {}.", job_.ranks,
                              needed, os::describe_limit(os::Resource::open_files)));
    }
    int rank = 0;
    for (os::Command& command : rank_commands(job_, port_.number)) {
      command.open_files = users_limit;
      const auto [output, error] = relay.add_rank();
      running_[os::spawn(command, output, error)] = rank++;
    }
    return relay;
  }

  // Handles the next event, or none if `limit` comes first. Returns false if the lifeline has
  // closed.
  bool wait_until(os::Seconds limit) {
    const auto ready = os::readable(std::array{lifeline_.get(), signals_.fd()}, limit - now());
    if (!ready.empty() && ready.front() == 0) {
      const std::string signals = os::read_some(lifeline_.get());
      if (signals.empty()) return false;
      for (const char signal : signals) forward(signal);
    }
    read_signals();
    return true;
  }

  void read_signals() {
    while (const auto signal = signals_.take()) {
      // The sender ended first, and so is the cause if several have failed by now.
      if (const auto first = os::collect_child(signal->sender)) note_ending(*first);
      while (const auto next = os::collect_child()) note_ending(*next);
    }
  }

  void note_ending(const os::Collected& child) {
    const auto rank = running_.extract(child.pid);
    if (!rank || child.ending.clean()) return;
    const int status = child.ending.shell_status();
    const std::string what = fmt::format("rank {} {}", rank.mapped(), child.ending.describe());
    const bool on_its_own = kill_at_ == os::forever;
    const bool is_new = statuses_.insert(status).second;
    if (!cause_) {
      cause_ = {status, what};
      if (on_its_own) terminate_at_ = now() + time_to_notice;
    } else if (on_its_own && is_new) {
      // The real cause can be slower to exit than a rank that it made fail.
      cause_->message += ", then " + what;
    }
  }

  void forward(int signal) {
    if (asks_to_stop(signal)) told_to_stop_ = true;
    if (signal == SIGINT && std::exchange(interrupted_, true)) {
      kill_at_ = now();
    } else if (asks_to_stop(signal)) {
      ask_to_stop(signal);
    } else if (signal == SIGTSTP || signal == SIGCONT) {
      signal_all(signal == SIGTSTP ? SIGSTOP : SIGCONT);
    } else {
      for (const auto& entry : running_) os::signal_process(entry.first, signal);
    }
  }

  void ask_to_stop(int signal) {
    signal_all(signal);
    signal_all(SIGCONT);  // A stopped rank could not act on it.
    terminate_at_ = os::forever;
    kill_at_ = std::min(kill_at_, now() + job_.grace);
  }

  void escalate() {
    if (!cause_ && !running_.empty() && now() >= job_.timeout) {
      cause_ = {timeout_status,
                fmt::format("the job was stopped at its timeout of {:g} s", job_.timeout.count())};
      terminate_at_ = now();
    }
    if (now() >= terminate_at_) ask_to_stop(SIGTERM);
    if (now() < kill_at_) return;
    signal_all(SIGKILL);
    kill_at_ = now() + os::Seconds(1);
  }

  void signal_all(int signal) const {
    for (const auto& entry : running_) os::signal_with_group(entry.first, signal);
  }

  // A slow reader, such as a pager, may take as long as it likes, unless the job is told to stop.
  // Returns zero if all output was delivered.
  [[nodiscard]] int wait_for_output(int relay_ended) const {
    const os::Seconds limit = std::max(told_to_stop_ ? now() : job_.timeout,
                                       now() + std::max(job_.grace, time_to_notice));
    while (now() < limit) {
      const auto ready = os::readable(std::array{relay_ended, lifeline_.get()}, limit - now());
      if (ready.empty()) continue;
      if (ready.front() == 0) return os::read_some(relay_ended).empty() ? 0 : 1;
      const std::string signals = os::read_some(lifeline_.get());
      if (signals.empty() || std::ranges::any_of(signals, asks_to_stop)) return 1;
    }
    return told_to_stop_ ? 1 : timeout_status;
  }

  const Job& job_;
  const os::Fd& lifeline_;
  os::SignalQueue signals_{SIGCHLD};
  os::Port port_ = os::reserve_port();
  os::Clock::time_point start_ = os::Clock::now();
  std::map<int, int> running_;  ///< Ranks by process id.
  std::optional<Cause> cause_;
  std::set<int> statuses_;  ///< Of the ranks that have failed.
  os::Seconds terminate_at_ = os::forever;
  os::Seconds kill_at_ = os::forever;
  bool interrupted_ = false;
  bool told_to_stop_ = false;  ///< By a signal.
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
