#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "pool/parent/dispatcher.h"
#include "pool/shared/control.h"

namespace shoal::pool {

/// The parent's thread that receives results, replaces workers, stops items that take too long, and
/// winds the pool up. It never needs the program's attention.
class Supervisor {
 public:
  Supervisor(const Segment& segment, std::span<const std::shared_ptr<BlobStore>> stores,
             Dispatcher& dispatcher, os::Seconds task_timeout, int fork_server, os::Fd lifeline,
             os::Fd requests);

  /// Returns when the pool has stopped or is drained, and none of its workers is left. What those
  /// have started is ended too, if any item was cut short. `is_interrupted` says whether a stop is
  /// because of Ctrl-C.
  void run(const std::atomic<bool>& is_interrupted);

 private:
  struct Watch {
    bool has_timed_out = false;
    int failed_starts = 0;
    int paused_ticks = 0;
  };

  void supervise();
  void serve_once();
  void pace();
  void tick();
  void replace(int worker);
  void account_for(int worker);
  bool depose_lookout(int worker);
  void stop_if_overdue(int worker);
  void look_at_pause(int worker);
  void time_out(int worker);
  void end_workers(bool is_interrupted);
  void command_each(WorkerCommand::Kind kind, const std::vector<bool>& workers) const;
  /// Returns whether they have all ended.
  bool wait_for_workers(os::Seconds timeout);
  void end_fork_server();
  void command(WorkerCommand::Kind kind, int worker = 0) const;
  [[nodiscard]] bool has_ended(int worker) const;
  [[nodiscard]] bool is_an_idle_one_exiting(const std::vector<bool>& busy) const;
  [[nodiscard]] bool all_have_ended() const;
  [[nodiscard]] bool fork_server_has_ended() const;

  const Segment& segment_;
  std::span<const std::shared_ptr<BlobStore>> stores_;
  Dispatcher& dispatcher_;
  os::Seconds task_timeout_;
  int fork_server_pid_;
  std::shared_ptr<const os::Process> fork_server_;
  os::Fd lifeline_;
  os::Fd requests_;  ///< For lend_files().
  bool has_cut_items_short_ = false;
  std::vector<Watch> watches_;
  std::optional<os::Clock::time_point> pause_end_;
  os::Clock::time_point last_tick_ = os::Clock::now();
  os::Clock::time_point last_aging_ = last_tick_;
  os::Clock::time_point last_tracing_ = last_tick_;
};

}  // namespace shoal::pool
