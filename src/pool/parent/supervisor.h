#pragma once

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
             Dispatcher& dispatcher, os::Seconds task_timeout, int fork_server, os::Fd lifeline);

  /// Returns when the pool has stopped or is drained, and none of its processes is left.
  void run();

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
  void end_workers();
  void end_fork_server();
  void command(WorkerCommand::Kind kind, int worker = 0) const;
  [[nodiscard]] bool has_ended(int worker) const;
  [[nodiscard]] bool all_have_ended() const;
  [[nodiscard]] bool fork_server_has_ended() const;

  const Segment& segment_;
  std::span<const std::shared_ptr<BlobStore>> stores_;
  Dispatcher& dispatcher_;
  os::Seconds task_timeout_;
  int fork_server_pid_;
  std::shared_ptr<const os::Process> fork_server_;
  os::Fd lifeline_;
  std::vector<Watch> watches_;
  std::optional<os::Clock::time_point> pause_end_;
  os::Clock::time_point last_tick_ = os::Clock::now();
  os::Clock::time_point last_aging_ = last_tick_;
};

}  // namespace shoal::pool
