#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>

#include "comm/core/completion.h"

namespace shoal::comm {

/// Runs a group's collective calls one at a time, in the order in which they were made.
class Sequencer {
 public:
  Sequencer() = default;
  Sequencer(const Sequencer&) = delete;
  Sequencer& operator=(const Sequencer&) = delete;
  /// Runs what is still queued.
  ~Sequencer();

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
      // Sequentially consistent, like the count in submit() and the load in wait_for_caller():
      // this thread sees the queued job, or the progress thread sees this one.
      is_outermost_ =
          sequencer.caller_.compare_exchange_strong(other, self, std::memory_order_seq_cst);
      if (!is_outermost_) {
        turn_ = other == self ? Turn::queued : Turn::conflict;
      } else if (sequencer.unfinished_.load(std::memory_order_seq_cst) != 0) {
        turn_ = Turn::queued;
        sequencer.caller_is_queued_.store(true, std::memory_order_release);  // As below.
        sequencer.caller_changed_.ring();
      }
    }
    Caller(const Caller&) = delete;
    Caller& operator=(const Caller&) = delete;
    ~Caller() {
      if (!is_outermost_) return;
      sequencer_.caller_is_queued_.store(false, std::memory_order_relaxed);
      // Release: pairs with the next Caller's exchange, and with the load in wait_for_caller().
      sequencer_.caller_.store({}, std::memory_order_release);
      // Relaxed: the progress thread sleeps only long after a job was counted.
      if (sequencer_.unfinished_.load(std::memory_order_relaxed) != 0) {
        sequencer_.caller_changed_.ring();
      }
    }

    [[nodiscard]] Turn turn() const { return turn_; }

   private:
    Sequencer& sequencer_;
    Turn turn_ = Turn::now;
    bool is_outermost_;  ///< A signal handler may make a call while its thread waits for another.
  };

  /// Queues `job` for the progress thread, which starts on first use.
  std::shared_ptr<Completion> submit(std::function<void()> job);

  /// Whether this thread is running a job itself, as it is under a signal handler in a wait.
  [[nodiscard]] bool running_here() const {
    const std::thread::id caller = caller_.load(std::memory_order_relaxed);
    return caller != std::thread::id() && caller == std::this_thread::get_id() &&
           !caller_is_queued_.load(std::memory_order_relaxed);
  }

 private:
  struct Queued {
    std::function<void()> job;
    std::shared_ptr<Completion> completion;
  };

  void wait_for_caller();
  void work();

  std::atomic<std::thread::id> caller_;  ///< The thread that is in a blocking call.
  std::atomic<bool> caller_is_queued_{false};
  os::Bell caller_changed_;
  std::atomic<std::size_t> unfinished_{0};  ///< Submitted jobs.

  std::mutex queue_mutex_;
  std::condition_variable queue_changed_;
  std::deque<Queued> queue_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace shoal::comm
