#include "comm/core/sequencer.h"

#include <shoal/error.h>

#include "comm/deadlock/stall.h"

namespace shoal::comm {
namespace {

constexpr std::uint64_t long_job_bytes = std::uint64_t{256} << 10U;

// A job that runs on a waiter's thread holds Ctrl-C back, since that would break the group. Beyond
// this size, on all ranks together, a hand-over is too cheap to matter.
constexpr std::uint64_t most_driven_bytes = std::uint64_t{64} << 20U;
constexpr os::Seconds longest_deferral{1};

}  // namespace

Sequencer::Sequencer(StandbyFlag& flag)
    : standby_(
          "shoal-progress", flag, mutex_, [this] { return !queue_.empty(); },
          [this](Lock& lock) { work(lock); }) {}

// Of a blocking call that runs on its own thread.
bool Sequencer::is_free() const {
  return caller_.load(std::memory_order_seq_cst) == std::thread::id() ||
         caller_is_queued_.load(std::memory_order_acquire);
}

bool Sequencer::is_running() const {
  return runner_.load(std::memory_order_relaxed) != std::thread::id();
}

Job* Sequencer::next_for_caller() const {
  return !queue_.empty() && !is_running() && is_free() ? queue_.front() : nullptr;
}

void Sequencer::submit(Job& job) {
  Lock lock(mutex_);
  standby_.prepare();
  queue_.push_back(&job);
  unfinished_.fetch_add(1, std::memory_order_seq_cst);  // See Caller.
  leave(lock, job.bytes() >= long_job_bytes);
}

// Ends the jobs that need no wait, and starts the next. Returns its stage.
Job::Stage Sequencer::leave(Lock& lock, bool is_long) {
  Job::Stage stage = Job::Stage::unstarted;
  while (Job* job = next_for_caller()) {
    if (stage = job->start(); stage != Job::Stage::complete) break;
    run_first(lock, false);
    stage = Job::Stage::unstarted;
  }
  standby_.leave(is_long);
  if (stage == Job::Stage::unstarted) standby_.hand_over();
  return stage;
}

void Sequencer::poll() {
  Lock lock(mutex_);
  const Job::Stage first = leave(lock, false);
  if (first == Job::Stage::waiting) queue_.front()->remind_peers();
  if (first == Job::Stage::joined) standby_.hand_over();
}

void Sequencer::wait(const Job& job) {
  {
    Lock lock(mutex_);
    standby_.attend();
    try {
      while (!job.done() && next_for_caller() != nullptr && drive(lock, *queue_.front())) {
      }
    } catch (...) {
      if (!lock) throw;  // In a forked child.
      standby_.depart();
      standby_.hand_over();
      throw;
    }
    standby_.depart();
    if (job.done()) return static_cast<void>(leave(lock, false));
    standby_.hand_over();
  }
  Stall stall;
  os::wait_until(
      changed_, [&] { return job.done(); },
      [&](os::Seconds waited) { stall.check_passively(waited); },
      [&] {  // Another caller may have been attending, and left it.
        const Lock lock(mutex_);
        standby_.hand_over();
      });
}

// Returns whether it has run the job.
bool Sequencer::drive(Lock& lock, Job& job) {
  Job::Stage stage = job.start();
  if (stage == Job::Stage::unstarted || job.bytes_of_all_ranks() > most_driven_bytes) return false;
  if (stage == Job::Stage::waiting) {
    runner_.store(std::this_thread::get_id(), std::memory_order_relaxed);
    lock.unlock();
    os::wait_briefly([&] { return (stage = job.start()) != Job::Stage::waiting; },
                     [&] { job.remind_peers(); });
    lock.lock();
    runner_.store({}, std::memory_order_relaxed);
    if (stage == Job::Stage::waiting) return false;
  }
  const os::InterruptsDeferred deferred(longest_deferral);
  run_first(lock, true);
  return true;
}

// What a signal handler throws on a waiter's thread is the waiter's, and not the job's.
void Sequencer::run_first(Lock& lock, bool is_waiter) {
  Job& job = *queue_.front();
  runner_.store(std::this_thread::get_id(), std::memory_order_relaxed);
  lock.unlock();
  std::exception_ptr error;
  std::exception_ptr interruption;
  try {
    if (!is_free()) {  // That call's own waits have deadlines.
      Stall stall;
      os::wait_until(
          changed_, [&] { return is_free(); },
          [&](os::Seconds waited) { stall.check_passively(waited); });
    }
    job.run();
  } catch (const Error&) {
    if (os::fork_generation() != fork_generation_) throw;
    error = std::current_exception();
  } catch (...) {
    if (os::fork_generation() != fork_generation_) throw;
    (is_waiter ? interruption : error) = std::current_exception();
    if (is_waiter) error = std::make_exception_ptr(Error("the call was interrupted."));
  }
  lock.lock();
  runner_.store({}, std::memory_order_relaxed);
  queue_.pop_front();
  // Release: pairs with the load in Caller, whose thread then runs a job itself.
  unfinished_.fetch_sub(1, std::memory_order_release);
  job.finish(std::move(error));
  changed_.ring();
  if (interruption) std::rethrow_exception(interruption);
}

void Sequencer::wait_for(const Job& job, os::Seconds timeout) {
  const os::Checks clock;
  const auto time_left = [&] { return timeout - clock.elapsed(); };
  {
    const Lock lock(mutex_);
    standby_.hand_over();
  }
  os::poll_until(
      changed_, [&] { return job.done() || time_left().count() <= 0; },
      [](os::Seconds /*waited*/) {}, time_left);
}

void Sequencer::wait_regardless(const Job& job) {
  do {
    const Lock lock(mutex_);
    standby_.hand_over();
  } while (!changed_.sleep_unless([&] { return job.done(); }, os::check_interval));
}

// A caller that has the first job now sees to the rest when it is done.
void Sequencer::work(Lock& lock) {
  while (!queue_.empty() && !is_running()) run_first(lock, false);
}

}  // namespace shoal::comm
