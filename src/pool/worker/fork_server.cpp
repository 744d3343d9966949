#include "pool/worker/fork_server.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>
#include <thread>

#include "env/launcher.h"
#include "os/child.h"
#include "os/guardian.h"
#include "os/shared_memory.h"
#include "os/signals.h"
#include "pool/shared/lending.h"

namespace shoal::pool {
namespace {

// Once, for all workers. Telling OpenBLAS its limit starts threads that spin for 0.1 s, unless a
// fork ends them.
env::ThreadPlan prepare_environment(const Settings& settings) {
  const auto argument = settings.threads > 0 ? std::optional(settings.threads) : std::nullopt;
  const os::Variables variables = os::environment();
  env::ThreadPlan plan = env::plan_threads(variables, argument, settings.share);
  // A worker is not the rank that a launcher's variables describe, even if its parent has not set
  // up yet.
  if (const std::string claims = env::claim_all(variables, settings.parent); !claims.empty()) {
    plan.changes.emplace(env::claims_variable, claims);
  }
  plan.changes.emplace(env::share_variable, std::to_string(argument.value_or(settings.share)));
  env::apply(plan);
  return plan;
}

class ForkServer {
  using Kind = WorkerCommand::Kind;

 public:
  ForkServer(std::span<const int> inherited, os::FunctionRef<int()> fork)
      : fork_(fork),
        segment_(std::make_shared<Segment>(os::adopt(inherited[segment_file]))),
        lifeline_(os::adopt(inherited[lifeline_pipe])),
        requests_(std::make_shared<os::Fd>(os::adopt(inherited[lending_socket]))),
        pids_(static_cast<std::size_t>(segment_->workers())) {
    for (const int fd : inherited.subspan(input_store)) stores_.push_back(os::adopt(fd));
    for (int worker = 0; worker < segment_->workers(); ++worker) {
      commands_.push_back({.kind = Kind::start, .worker = static_cast<std::uint16_t>(worker)});
    }
    os::SharedMemory::borrow_from(segment_->settings().parent,
                                  [segment = segment_, requests = requests_](std::uint64_t inode) {
                                    return borrow_file(*segment, *requests, inode);
                                  });
  }

  // Imports may take long, and the pool's end must not wait for them.
  void greet(os::FunctionRef<void(const Greeting&)> prepare) {
    if (!segment_->settings().is_remote()) return;
    const std::jthread watcher([&](const std::stop_token& stop) {
      for (; !stop.stop_requested(); std::this_thread::sleep_for(std::chrono::milliseconds(2))) {
        if (segment_->is_stopping() || !os::Process::ended({&parent_, 1}).empty()) {
          os::finish_guarding(0);
        }
      }
    });
    prepare({segment_, std::make_shared<BlobStore>(os::duplicate(stores_[0]))});
  }

  // Returns a context in a new worker, and nothing when all descendants must end.
  std::optional<WorkerContext> run() {
    do {
      for (const WorkerCommand command : commands_) {
        if (command.kind == Kind::finish_all) return std::nullopt;
        if (command.kind == Kind::finish) finish();
        if (command.kind != Kind::start) {
          signal(command);
        } else if (start(command.worker)) {
          return context(command.worker);
        }
      }
    } while (wait_for_orders());
    return std::nullopt;
  }

 private:
  // Returns true in the child.
  bool start(int worker) {
    const int fork_server = os::process_id();
    try {
      pid_of(worker) = fork_();
    } catch (const std::exception& error) {
      auto& text = segment_->slot(worker).start_error;
      std::string_view(error.what()).copy(text.data(), text.size() - 1);
      report(worker, {});
      return false;
    }
    if (pid_of(worker) != 0) {
      segment_->slot(worker).pid.store(pid_of(worker), std::memory_order_relaxed);
      return false;
    }
    if (!os::die_with(fork_server)) os::exit_child(1);
    return true;
  }

  WorkerContext context(int worker) {
    os::Fd& own = stores_[1 + static_cast<std::size_t>(worker)];
    return {worker, std::move(segment_), std::make_shared<BlobStore>(std::move(stores_[0])),
            std::make_shared<BlobStore>(std::move(own)), plan_};
  }

  void signal(WorkerCommand command) {
    // This process leads the group, and blocks all signals.
    if (command.kind == Kind::interrupt_all) return os::signal_with_group(os::process_id(), SIGINT);
    const int pid = pid_of(command.worker);
    if (pid == 0) return;
    if (command.kind == Kind::terminate_if_uninterruptible && !os::ignores_signal(pid, SIGINT))
      return;
    os::signal_process(pid, command.kind == Kind::kill ? SIGKILL : SIGTERM);
  }

  [[noreturn]] void finish() const {
    for (const int pid : pids_) {
      if (pid != 0) os::end_child(pid);
    }
    os::exit_now(0);
  }

  void report(int worker, os::Ending ending) {
    pid_of(worker) = 0;
    Slot& slot = segment_->slot(worker);
    slot.ending = ending;
    slot.is_paused.store(false, std::memory_order_relaxed);
    // Release: pairs with the acquire in Supervisor::has_ended().
    slot.has_ended.store(true, std::memory_order_release);
    segment_->call_supervisor();
  }

  void collect() {
    while (children_.take()) {
    }
    while (const auto ended = os::collect_child()) {
      if (const auto worker = worker_with(ended->pid)) report(*worker, ended->ending);
    }
    while (const auto stop = os::next_pause()) {
      const auto worker = worker_with(stop->pid);
      if (worker)
        segment_->slot(*worker).is_paused.store(stop->has_begun, std::memory_order_relaxed);
    }
  }

  [[nodiscard]] std::optional<int> worker_with(int pid) const {
    const auto found = std::ranges::find(pids_, pid);
    if (found == pids_.end()) return std::nullopt;
    return static_cast<int>(found - pids_.begin());
  }

  // The parent's other children may keep the lifeline open, so the process is watched as well.
  bool wait_for_orders() {
    commands_.clear();
    const std::array fds{lifeline_.get(), children_.fd(), parent_->fd()};
    const auto ready = os::readable(fds, parent_->fd() < 0 ? os::Seconds(0.2) : os::forever);
    if (!os::Process::ended({&parent_, 1}).empty()) return false;
    collect();
    if (ready.empty() || ready[0] != 0) return true;
    // A pipe keeps such small writes whole.
    const std::string bytes = os::read_some(lifeline_.get());
    if (bytes.empty()) return false;
    commands_.resize(bytes.size() / sizeof(WorkerCommand));
    std::memcpy(static_cast<void*>(commands_.data()), bytes.data(), bytes.size());
    return true;
  }

  int& pid_of(int worker) { return pids_[static_cast<std::size_t>(worker)]; }

  os::FunctionRef<int()> fork_;
  std::shared_ptr<Segment> segment_;
  os::Fd lifeline_;
  std::shared_ptr<os::Fd> requests_;
  std::vector<os::Fd> stores_;
  std::vector<int> pids_;
  std::vector<WorkerCommand> commands_;
  env::ThreadPlan plan_ = prepare_environment(segment_->settings());
  os::SignalQueue children_{SIGCHLD};
  std::shared_ptr<const os::Process> parent_ =
      std::make_shared<os::Process>(segment_->settings().parent);
};

}  // namespace

WorkerContext run_fork_server(std::span<const int> inherited, os::FunctionRef<int()> fork,
                              os::FunctionRef<void(const Greeting&)> prepare) {
  // A signal that a batch system sends to all processes is for the parent and the workers.
  const os::AllSignalsBlocked until_this_is_a_worker;
  const std::string name = os::process_name();
  os::become_guardian();
  try {
    ForkServer server(inherited, fork);
    server.greet(prepare);
    if (auto context = server.run()) {
      os::set_process_name(name);
      return std::move(*context);
    }
  } catch (const std::exception& error) {
    os::warn(error.what());
    os::finish_guarding(1);
  }
  os::finish_guarding(0);
}

}  // namespace shoal::pool
