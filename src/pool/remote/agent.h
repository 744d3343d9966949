#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <thread>

#include "pool/remote/mirror.h"

namespace shoal::pool {

/// Serves the program's pools on another node, from a thread of its own.
class Agent {
 public:
  enum class Ending : std::uint8_t { all_lasted, a_node_was_lost, program_was_lost };

  /// `peers` are as for Line. It gives up on a program that is silent for `timeout`.
  Agent(const comm::AddressMap& peers, std::size_t own, std::string name, os::Seconds timeout);
  Agent(const Agent&) = delete;
  Agent& operator=(const Agent&) = delete;
  /// Terminates all pools.
  ~Agent();

  /// Waits for an engine, whose fork server the caller must start. Null when the job is over, and
  /// no pool has a process left.
  std::shared_ptr<Engine> next_engine();
  /// After that.
  [[nodiscard]] Ending ending() const { return ending_.value_or(Ending::program_was_lost); }

 private:
  void run();
  void accept(const Notice& notice, std::string_view frames);
  void accept_for_pool(const Notice& notice, std::string_view frames);
  void start(std::shared_ptr<Engine> engine);
  os::Seconds report();
  [[nodiscard]] bool is_resting() const;
  void end(Ending how);

  std::shared_ptr<Line> line_;
  std::string name_;
  os::Seconds timeout_;
  std::map<std::uint32_t, Mirror> pools_;
  std::uint32_t last_pool_ = 0;
  Silence silence_;
  std::optional<Ending> ending_;

  std::mutex mutex_;
  std::deque<std::shared_ptr<Engine>> unstarted_;  ///< Under the mutex.
  std::atomic<bool> is_abandoned_{false};
  std::atomic<bool> has_ended_{false};
  os::Bell bell_;
  std::thread thread_;
};

}  // namespace shoal::pool
