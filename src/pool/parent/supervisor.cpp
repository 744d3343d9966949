#include "pool/parent/supervisor.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <utility>

#include "os/child.h"
#include "os/signals.h"
#include "pool/shared/lending.h"
#include "trace/recorder.h"

namespace shoal::pool {
namespace {

constexpr os::Seconds tick_interval{0.05};
constexpr std::chrono::milliseconds pause{5};
constexpr os::Seconds aging_interval{5};
constexpr os::Seconds tracing_interval{0.25};
constexpr int ticks_before_warning = 1200;
// From SIGINT to SIGTERM.
constexpr os::Seconds time_to_unwind{3};
// From SIGTERM to SIGKILL.
constexpr os::Seconds grace{1};
// At most, for an idle worker that is still at work on its exit. It may have files to write.
constexpr os::Seconds time_to_exit{10};
// A worker that is killed from outside while it starts is not to blame, unless that goes on.
constexpr int most_killed_starts = 16;

}  // namespace

Supervisor::Supervisor(const Segment& segment, std::span<const std::shared_ptr<BlobStore>> stores,
                       Dispatcher& dispatcher, os::Seconds task_timeout, int fork_server,
                       os::Fd lifeline, os::Fd requests)
    : segment_(segment),
      stores_(stores),
      dispatcher_(dispatcher),
      task_timeout_(task_timeout),
      fork_server_pid_(fork_server),
      fork_server_(std::make_shared<os::Process>(fork_server)),
      lifeline_(std::move(lifeline)),
      requests_(std::move(requests)),
      watches_(static_cast<std::size_t>(segment.workers())) {}

void Supervisor::run(const std::atomic<bool>& is_interrupted) {
  try {
    supervise();
    end_workers(is_interrupted.load(std::memory_order_relaxed));
  } catch (const std::exception& error) {
    dispatcher_.stop(fmt::format("the pool cannot go on: {}", error.what()));
    has_cut_items_short_ = true;
  }
  end_fork_server();
  dispatcher_.finish();
  for (const auto& store : stores_) store->close();
  segment_.release_memory();
}

void Supervisor::supervise() {
  while (!dispatcher_.has_stopped()) {
    if (dispatcher_.is_drained()) {
      // A worker may take its time to exit, since a task may have left it a thread or a finalizer.
      if (!segment_.is_stopping()) segment_.stop();
      if (all_have_ended()) return;
    }
    serve_once();
  }
}

void Supervisor::serve_once() {
  Header& header = segment_.header();
  header.news.sleep_unless(
      [&] {
        return header.has_results.load(std::memory_order_relaxed) ||
               header.needs_supervisor.load(std::memory_order_relaxed) ||
               (!pause_end_ && header.is_pacing.load(std::memory_order_relaxed));
      },
      pause_end_ ? os::Seconds(*pause_end_ - os::Clock::now()) : tick_interval);
  pace();
  if (segment_.take_announcement()) dispatcher_.receive();
  if (os::Clock::now() - last_tick_ >= tick_interval) tick();
  if (!header.needs_supervisor.exchange(false, std::memory_order_acquire)) return;
  lend_files(requests_);
  for (int worker = 0; worker < segment_.workers(); ++worker) {
    if (has_ended(worker)) replace(worker);
  }
}

// A stream's first result is received at once, and those that follow it after a pause.
void Supervisor::pace() {
  auto& is_pacing = segment_.header().is_pacing;
  if (pause_end_) {
    if (os::Clock::now() < *pause_end_) return;
    pause_end_.reset();
    is_pacing.store(false, std::memory_order_relaxed);
    // This thread sees a result, or its worker sees that the pause is over.
    std::atomic_thread_fence(std::memory_order_seq_cst);
  } else {
    if (!is_pacing.load(std::memory_order_acquire)) return;
    pause_end_ = os::Clock::now() + pause;
  }
  dispatcher_.receive();
}

void Supervisor::tick() {
  last_tick_ = os::Clock::now();
  dispatcher_.receive();
  for (int worker = 0; worker < segment_.workers(); ++worker) {
    stop_if_overdue(worker);
    look_at_pause(worker);
  }
  if (trace::is_on() && last_tick_ - last_tracing_ >= tracing_interval) {
    last_tracing_ = last_tick_;
    dispatcher_.trace_running();
  }
  os::continue_child(fork_server_pid_);  // Only it can end a worker, or tell of an end.
  if (fork_server_has_ended()) {
    const auto ending = fork_server_->ending();
    dispatcher_.stop(fmt::format("the process that starts the pool's workers {}.",
                                 ending ? ending->describe() : "has ended"));
  }
  if (last_tick_ - last_aging_ < aging_interval) return;
  last_aging_ = last_tick_;
  for (const auto& store : stores_) store->age();
}

void Supervisor::stop_if_overdue(int worker) {
  if (segment_.settings().is_timed == 0) return;
  auto& started = segment_.slot(worker).started;
  std::int64_t seen = started.load(std::memory_order_relaxed);
  if (seen <= 0 ||
      os::Clock::now().time_since_epoch() - os::Clock::duration(seen) < task_timeout_) {
    return;
  }
  // Pairs with the exchange in Worker::stop_clock(): either the item has finished, or it never
  // will.
  if (started.compare_exchange_strong(seen, doomed, std::memory_order_relaxed)) time_out(worker);
}

// A paused worker may hold an item whose clock is not running, or be the only one. Ticks are
// counted, so that a batch system may suspend the whole program.
void Supervisor::look_at_pause(int worker) {
  int& ticks = watches_[static_cast<std::size_t>(worker)].paused_ticks;
  ticks = segment_.slot(worker).is_paused.load(std::memory_order_relaxed) ? ticks + 1 : 0;
  // It may have taken a wake-up with it.
  if (ticks > 0 && (depose_lookout(worker) || ticks == 1)) segment_.header().work.ring();
  if (ticks == ticks_before_warning) {
    os::warn(fmt::format("warning: worker {} of a pool has been stopped by a signal for {:g} s.",
                         worker, ticks * tick_interval.count()));
  }
  if (ticks * tick_interval > (segment_.is_stopping() ? grace : task_timeout_)) time_out(worker);
}

void Supervisor::time_out(int worker) {
  watches_[static_cast<std::size_t>(worker)].has_timed_out = true;
  command(WorkerCommand::Kind::kill, worker);
}

void Supervisor::replace(int worker) {
  if (segment_.is_stopping()) return;
  account_for(worker);
  if (segment_.is_stopping()) return;
  Slot& slot = segment_.slot(worker);
  slot.started.store(0, std::memory_order_relaxed);
  slot.pid.store(0, std::memory_order_relaxed);
  slot.phase.store(Phase::starting, std::memory_order_relaxed);
  slot.has_ended.store(false, std::memory_order_relaxed);
  command(WorkerCommand::Kind::start, worker);
}

void Supervisor::account_for(int worker) {
  const Slot& slot = segment_.slot(worker);
  Watch& watch = watches_[static_cast<std::size_t>(worker)];
  const Phase phase = slot.phase.load(std::memory_order_relaxed);
  if (slot.start_error[0] != 0) {
    return dispatcher_.stop(fmt::format("cannot start a worker: {}", slot.start_error.data()));
  }
  if (phase == Phase::starting) {
    watch.has_timed_out = false;
    const bool from_outside = slot.ending.signal == SIGKILL || slot.ending.signal == SIGTERM;
    if (from_outside && ++watch.failed_starts < most_killed_starts) return;
    return dispatcher_.stop(
        fmt::format("a worker {} as it started or ran its initializer.", slot.ending.describe()));
  }
  const bool has_timed_out = std::exchange(watch, {}).has_timed_out;
  if (phase == Phase::retired) return;
  dispatcher_.receive();
  if (dispatcher_.busy_workers()[static_cast<std::size_t>(worker)]) has_cut_items_short_ = true;
  if (has_timed_out) {
    dispatcher_.lose_worker(
        worker, Outcome::timed_out,
        fmt::format("it was stopped after the task_timeout of {:g} s", task_timeout_.count()));
  } else {
    dispatcher_.lose_worker(worker, Outcome::crashed, "its worker " + slot.ending.describe());
  }
  stores_[1 + static_cast<std::size_t>(worker)]->sweep();
  depose_lookout(worker);
  segment_.header().work.ring();  // It may have left a chunk, or taken a wake-up with it.
}

// While there is a lookout, a single call wakes nobody. Returns whether `worker` was it.
bool Supervisor::depose_lookout(int worker) {
  std::int32_t lookout = worker + 1;
  return segment_.header().lookout.compare_exchange_strong(lookout, 0, std::memory_order_relaxed);
}

// Idle workers exit by themselves, which flushes their output.
void Supervisor::end_workers(bool is_interrupted) {
  using Kind = WorkerCommand::Kind;
  const std::vector<bool> busy = dispatcher_.busy_workers();
  if (std::ranges::find(busy, true) != busy.end()) has_cut_items_short_ = true;
  for (int worker = 0; worker < segment_.workers(); ++worker) {
    if (segment_.slot(worker).phase.load(std::memory_order_relaxed) == Phase::starting) {
      command(Kind::terminate, worker);
    }
  }
  if (is_interrupted) {
    // First, since a worker that has begun to unwind may ignore further interrupts.
    command_each(Kind::terminate_if_uninterruptible, busy);
    command(Kind::interrupt_all);
    wait_for_workers(time_to_unwind);
  }
  command_each(Kind::terminate, busy);
  const os::Checks since;
  for (os::Seconds end = grace; since.elapsed() < end && !wait_for_workers(tick_interval);) {
    if (is_an_idle_one_exiting(busy)) end = std::min(since.elapsed() + grace, time_to_exit);
  }
}

bool Supervisor::wait_for_workers(os::Seconds timeout) {
  const os::Checks since;
  const auto is_over = [&] { return all_have_ended() || fork_server_has_ended(); };
  do {
    os::continue_child(fork_server_pid_);
  } while (!segment_.header().news.sleep_unless(is_over, tick_interval) &&
           since.elapsed() < timeout);
  return is_over();
}

void Supervisor::end_fork_server() {
  command(has_cut_items_short_ ? WorkerCommand::Kind::finish_all : WorkerCommand::Kind::finish);
  const os::Checks since;
  while (!fork_server_has_ended()) {
    os::continue_child(fork_server_pid_);
    os::readable(std::array{fork_server_->fd()}, os::Seconds(fork_server_->fd() < 0 ? 1e-3 : 0.1));
    // A debugger may hold it. Its workers die with it.
    if (since.elapsed() > 10 * grace) os::signal_process(fork_server_pid_, SIGKILL);
  }
  os::collect_child(fork_server_pid_);
  lifeline_ = {};
  requests_ = {};
  fork_server_.reset();
}

// This thread blocks SIGPIPE. If the fork server has gone, the next tick finds that out.
void Supervisor::command(WorkerCommand::Kind kind, int worker) const {
  const WorkerCommand command{.kind = kind, .worker = static_cast<std::uint16_t>(worker)};
  os::write_all(lifeline_.get(), {reinterpret_cast<const char*>(&command), sizeof(command)});
}

void Supervisor::command_each(WorkerCommand::Kind kind, const std::vector<bool>& workers) const {
  for (int worker = 0; worker < segment_.workers(); ++worker) {
    if (workers[static_cast<std::size_t>(worker)]) command(kind, worker);
  }
}

bool Supervisor::has_ended(int worker) const {
  return segment_.slot(worker).has_ended.load(std::memory_order_acquire);
}

bool Supervisor::is_an_idle_one_exiting(const std::vector<bool>& busy) const {
  for (int worker = 0; worker < segment_.workers(); ++worker) {
    const Slot& slot = segment_.slot(worker);
    if (!busy[static_cast<std::size_t>(worker)] && !has_ended(worker) &&
        slot.phase.load(std::memory_order_relaxed) == Phase::retired) {
      const int pid = slot.pid.load(std::memory_order_relaxed);
      // It may be waiting for a pool of its own to end.
      if (os::is_active(pid) || std::ranges::any_of(os::children_of(pid), os::is_active))
        return true;
    }
  }
  return false;
}

bool Supervisor::all_have_ended() const {
  for (int worker = 0; worker < segment_.workers(); ++worker) {
    if (!has_ended(worker)) return false;
  }
  return true;
}

bool Supervisor::fork_server_has_ended() const {
  return !os::Process::ended({&fork_server_, 1}).empty();
}

}  // namespace shoal::pool
