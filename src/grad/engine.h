#pragma once

#include <shoal/grad_sync.h>

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string_view>
#include <thread>
#include <utility>

#include "comm/communicator.h"
#include "grad/agenda.h"
#include "grad/parameters.h"
#include "grad/tuner.h"
#include "trace/event.h"

namespace shoal::grad {

/// What GradSync is a handle on.
///
/// A step is a series of turns, the same on all ranks. In each they combine their Reports, and then
/// reduce the slice that the Agenda chooses, if there is one. A rank takes a turn when it has a
/// full bucket or its caller waits. The thread that takes turns is the driver: the waiting caller,
/// unless the background thread is at it already.
class Engine {
 public:
  /// Collective on `parent`, from which it splits a group of its own. With `shares`, the gradients
  /// lie there. They are then parts of the mean already, and are only added.
  static std::shared_ptr<Engine> create(comm::Communicator& parent,
                                        std::span<const Parameter> params,
                                        const GradOptions& options,
                                        std::shared_ptr<void> shares = {});
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  [[nodiscard]] std::size_t size() const { return layout_.gradients.size(); }
  [[nodiscard]] Buffer gradient(std::size_t index) const;
  /// Keeps the gradients' memory alive.
  [[nodiscard]] const std::shared_ptr<void>& memory() const { return memory_; }

  /// Private memory that is laid out like memory(). It is made on first use.
  [[nodiscard]] const std::shared_ptr<void>& spare();
  /// Between steps: whether this rank's gradients lie in spare() from now on, and memory() is left
  /// alone. Each rank decides for itself.
  void use_spare(bool is_used);

  /// Makes the step one of the calls of `parent`, so that it fails if a rank makes another call
  /// there, or gives another `kind`. The next wait meets the others; `early` starts on that now.
  void meet(comm::Communicator& parent, int kind, bool early);

  void ready(std::size_t index);
  void wait(std::size_t index);
  void end_step();
  [[nodiscard]] GradStats stats() const;

 private:
  using Lock = std::unique_lock<std::mutex>;

  struct Wait {
    std::optional<std::size_t> index;  ///< Without one, for all gradients.
    os::Clock::time_point since = os::Clock::now();
  };

  Engine(std::shared_ptr<comm::Communicator> group, Layout layout, const GradOptions& options,
         std::shared_ptr<void> shares);
  ~Engine();

  [[nodiscard]] Lock enter() const;
  void check_index(std::string_view called, std::size_t index) const;
  void check_marked(std::size_t index) const;
  void block(Lock& lock, std::optional<std::size_t> index);
  void drive(Lock& lock, os::FunctionRef<bool(bool)> go_on);
  bool take_turn(Lock& lock);
  void share_timing(Lock& lock, Plan plan, Timing timing);
  void agree(Lock& lock);
  void reduce(Lock& lock, const Slice& slice);
  void announce();
  void unlocked(Lock& lock, os::FunctionRef<void()> body) const;
  [[nodiscard]] bool has_background_work() const;
  void work();
  [[nodiscard]] os::Seconds time_waited() const;
  void trace_caller(trace::Kind kind);
  void describe_plan(GradStats& stats) const;

  std::shared_ptr<comm::Communicator> group_;
  Layout layout_;
  Op op_;
  std::shared_ptr<void> memory_;
  GradOrder order_;
  std::int32_t number_;  ///< Among those of this process, for traces.

  std::atomic<std::uint64_t> changes_{0};  ///< Rises when a waiting caller should look again.
  os::Bell changed_;

  mutable std::mutex mutex_;  ///< Guards all that follows. Never held during a collective.
  Tuner tuner_;
  Plan plan_;
  Agenda agenda_;
  std::optional<Wait> wait_;
  std::shared_ptr<void> spare_;
  bool uses_spare_ = false;
  std::function<void()> meeting_;  ///< Waits for the call of meet(), until that has succeeded.
  std::optional<std::pair<Plan, Timing>> unshared_timing_;
  os::Clock::time_point step_start_;
  double traced_until_ = os::now();  ///< When the caller last began or ended a wait or a step.
  std::uint64_t calls_ = 0;          ///< Of ready() and the waits.
  GradStats current_;
  GradStats last_;
  bool driving_ = false;
  bool caller_drives_ = false;
  bool stopping_ = false;
  std::condition_variable has_work_;
  std::thread thread_;
};

}  // namespace shoal::grad
