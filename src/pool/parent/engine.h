#pragma once

#include <shoal/pool.h>

#include <atomic>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "os/socket.h"
#include "pool/parent/supervisor.h"

namespace shoal::pool {

/// Where an engine stands in a pool of several nodes.
struct Reach {
  std::vector<sched::Node> nodes{};  ///< For the program's engine: all, beginning with its own.
  int first_worker = 0;              ///< For that of another node.
};

/// A pool, in the process that made it.
class Engine {
 public:
  /// Throws std::invalid_argument for bad options. A worker is replaced after `tasks_per_worker`
  /// tasks, unless that is zero. In a forked child, the engine is never destroyed.
  static std::shared_ptr<Engine> create(const PoolOptions& options, std::uint64_t tasks_per_worker,
                                        Reach reach = {});
  /// How many workers such a pool has. It checks the options likewise.
  static int count_workers(const PoolOptions& options);

  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  /// Terminates the pool, and waits for its processes.
  ~Engine();

  /// What run_fork_server() needs. The caller starts a child that calls it, and then calls
  /// supervise().
  [[nodiscard]] std::vector<int> inherited() const;
  /// For that child, if it was forked.
  void close_parents_end();
  void supervise(int fork_server);

  [[nodiscard]] int workers() const { return segment_.workers(); }
  [[nodiscard]] MessageWriter writer() const { return MessageWriter(stores_[0]); }
  [[nodiscard]] bool is_inherited() const { return generation_ != os::fork_generation(); }
  [[nodiscard]] const Segment& segment() const { return segment_; }
  [[nodiscard]] os::Seconds task_timeout() const { return task_timeout_; }
  [[nodiscard]] bool has_finished() const { return is_finished_.load(std::memory_order_acquire); }
  /// While this is true, join() also waits for the pool's processes on other nodes.
  void set_has_other_nodes(bool has_them);
  /// Zero while that worker is about to start, and nothing if none will.
  [[nodiscard]] std::optional<int> pid_of(int worker) const;
  /// Throws Error in a forked child.
  Dispatcher& dispatcher();

  /// If that is because of Ctrl-C, the workers get SIGINT first, and some time to unwind.
  void terminate(bool interrupted = false);
  [[nodiscard]] bool was_interrupted() const {
    return is_interrupted_.load(std::memory_order_relaxed);
  }
  /// Waits until the pool, which must be closed or terminated, has no process left.
  void join();

 private:
  Engine(const Settings& settings, const PoolOptions& options, std::vector<sched::Node> nodes);

  std::uint32_t generation_ = os::fork_generation();
  os::Seconds task_timeout_;
  Segment segment_;
  os::DropNotifier drop_notifier_{[this] { announce_drop(segment_.header()); }};
  std::vector<std::shared_ptr<BlobStore>> stores_;
  os::Pipe lifeline_ = os::make_pipe();
  os::SocketPair requests_ = os::make_socket_pair();
  Dispatcher dispatcher_;
  std::atomic<bool> is_interrupted_{false};  ///< The dispatcher's stop publishes it.
  std::optional<Supervisor> supervisor_;
  std::atomic<bool> is_finished_{false};
  std::atomic<bool> has_other_nodes_{false};
  os::Bell finish_bell_;
  std::thread thread_;
};

}  // namespace shoal::pool
