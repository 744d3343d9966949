#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>

#include "comm/completion.h"

namespace shoal::comm {

/// Runs a group's collective calls one at a time, in the order in which they were made.
class Sequencer {
 public:
  Sequencer() = default;
  Sequencer(const Sequencer&) = delete;
  Sequencer& operator=(const Sequencer&) = delete;
  /// Runs what is still queued.
  ~Sequencer();

  /// Runs `job` on this thread and returns true, unless another job is queued or running.
  template <class Job>
  bool try_run(const Job& job) {
    // Relaxed: `turn_` orders the jobs' effects.
    if (unfinished_.load(std::memory_order_relaxed) != 0) return false;
    const std::unique_lock turn(turn_, std::try_to_lock);
    if (!turn) return false;
    const RunnerMark mark(runner_);
    job();
    return true;
  }

  /// Queues `job` for the progress thread, which starts on first use.
  std::shared_ptr<Completion> submit(std::function<void()> job);

  /// Whether this thread is inside try_run(), as a signal handler called from a wait would be.
  [[nodiscard]] bool running_here() const {
    const std::thread::id runner = runner_.load(std::memory_order_relaxed);
    return runner != std::thread::id() && runner == std::this_thread::get_id();
  }

 private:
  class RunnerMark {
   public:
    explicit RunnerMark(std::atomic<std::thread::id>& runner) : runner_(runner) {
      runner_.store(std::this_thread::get_id(), std::memory_order_relaxed);
    }
    RunnerMark(const RunnerMark&) = delete;
    RunnerMark& operator=(const RunnerMark&) = delete;
    ~RunnerMark() { runner_.store({}, std::memory_order_relaxed); }

   private:
    std::atomic<std::thread::id>& runner_;
  };

  struct Queued {
    std::function<void()> job;
    std::shared_ptr<Completion> completion;
  };

  void work();

  std::mutex turn_;  ///< Held while a job runs.
  std::atomic<std::thread::id> runner_;
  std::atomic<std::size_t> unfinished_{0};  ///< Submitted jobs.

  std::mutex queue_mutex_;
  std::condition_variable queue_changed_;
  std::deque<Queued> queue_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace shoal::comm
