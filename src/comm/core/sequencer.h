#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <mutex>
#include <thread>

#include "comm/core/completion.h"
#include "comm/core/standby.h"

namespace shoal::comm {

/// A collective call that waits for its turn. One thread uses it at a time.
class Job : public Completion {
 public:
  enum class Stage : std::uint8_t {
    unstarted,  ///< It cannot start ahead of run(), or not yet.
    waiting,    ///< Some peers have not started theirs.
    joined,     ///< All have, so run() waits only for ranks that are in the call.
    complete,   ///< run() will not wait.
  };

  Job(std::uint64_t bytes, int ranks) : bytes_(bytes), ranks_(static_cast<std::uint64_t>(ranks)) {}
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  virtual ~Job() = default;

  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }
  [[nodiscard]] std::uint64_t bytes_of_all_ranks() const { return bytes_ * ranks_; }

  /// Shows the call to the peers, if that has not been done and needs no wait.
  virtual Stage start() noexcept = 0;
  /// Asks the peers that it waits for to start theirs.
  virtual void remind_peers() noexcept = 0;
  virtual void run() = 0;

 private:
  std::uint64_t bytes_;
  std::uint64_t ranks_;
};

/// Runs a group's collective calls one at a time, in the order in which they were made.
///
/// A background call starts on its caller's thread, and whoever waits for it runs it. A call that
/// has begun to run cannot move to another thread, so a waiter runs it only once all ranks have
/// started theirs. If that takes long, it hands the call over, and can then be interrupted freely.
class Sequencer {
 public:
  /// Its destructor runs what is still queued.
  explicit Sequencer(StandbyFlag& flag);

  /// Lives for as long as a thread is in a blocking call, and says how that may run.
  class Caller {
   public:
    enum class Turn : std::uint8_t {
      now,       ///< On this thread.
      queued,    ///< Through submit(), since other jobs come first.
      conflict,  ///< Not at all: another thread is in a blocking call.
    };

    explicit Caller(Sequencer& sequencer) : sequencer_(sequencer) {
      const std::thread::id self = std::this_thread::get_id();
      std::thread::id other;
      // Sequentially consistent, like the count in submit() and the load in is_free(): this thread
      // sees the queued job, or the thread that would run the job sees this one.
      is_outermost_ =
          sequencer.caller_.compare_exchange_strong(other, self, std::memory_order_seq_cst);
      if (!is_outermost_) {
        turn_ = other == self ? Turn::queued : Turn::conflict;
      } else if (sequencer.unfinished_.load(std::memory_order_seq_cst) != 0) {
        turn_ = Turn::queued;
        sequencer.caller_is_queued_.store(true, std::memory_order_release);  // As below.
        sequencer.changed_.ring();
      }
    }
    Caller(const Caller&) = delete;
    Caller& operator=(const Caller&) = delete;
    ~Caller() {
      if (!is_outermost_) return;
      sequencer_.caller_is_queued_.store(false, std::memory_order_relaxed);
      // Release: pairs with the next Caller's exchange, and with the load in is_free().
      sequencer_.caller_.store({}, std::memory_order_release);
      // Relaxed: the progress thread sleeps only long after a job was counted.
      if (sequencer_.unfinished_.load(std::memory_order_relaxed) != 0) sequencer_.changed_.ring();
    }

    [[nodiscard]] Turn turn() const { return turn_; }

   private:
    Sequencer& sequencer_;
    Turn turn_ = Turn::now;
    bool is_outermost_;  ///< A signal handler may make a call while its thread waits for another.
  };

  /// `job` must live until it is done.
  void submit(Job& job);

  /// For a caller that will not wait: ends the jobs that need no wait, and hands the rest over.
  void poll();

  /// Needs no deadline of its own: a job that runs has one.
  void wait(const Job& job);
  void wait_for(const Job& job, os::Seconds timeout);
  /// Deaf to Ctrl-C.
  void wait_regardless(const Job& job);

  /// Whether this thread is running a job itself, as it is under a signal handler in a wait.
  [[nodiscard]] bool running_here() const {
    const std::thread::id caller = caller_.load(std::memory_order_relaxed);
    const std::thread::id runner = runner_.load(std::memory_order_relaxed);
    if (caller == std::thread::id() && runner == caller) return false;
    const std::thread::id self = std::this_thread::get_id();
    return runner == self || (caller == self && !caller_is_queued_.load(std::memory_order_relaxed));
  }

 private:
  using Lock = std::unique_lock<std::mutex>;

  [[nodiscard]] bool is_free() const;
  [[nodiscard]] bool is_running() const;
  [[nodiscard]] Job* next_for_caller() const;
  Job::Stage leave(Lock& lock, bool is_long);
  bool drive(Lock& lock, Job& job);
  void run_first(Lock& lock, bool is_waiter);
  void work(Lock& lock);

  std::atomic<std::thread::id> caller_;  ///< The thread that is in a blocking call.
  std::atomic<bool> caller_is_queued_{false};
  std::atomic<std::size_t> unfinished_{0};  ///< Submitted jobs.
  os::Bell changed_;                        ///< Rings for all of those.
  std::uint32_t fork_generation_ = os::fork_generation();

  std::mutex mutex_;                     ///< Guards all that follows.
  std::atomic<std::thread::id> runner_;  ///< The thread that has the first job.
  std::deque<Job*> queue_;
  Standby standby_;
};

}  // namespace shoal::comm
