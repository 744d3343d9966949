#pragma once

#include <atomic>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <thread>

#include "pool/remote/spread_pool.h"

namespace shoal::pool {

/// On the program's node: gives its pools the workers of the others, from a thread of its own. That
/// also follows their clocks, and finds those that are lost.
class Head {
 public:
  /// `peers` begin with this node, like `addresses`. One that is silent for `timeout` is lost.
  Head(const comm::AddressMap& addresses, std::vector<Peer> peers, os::Seconds timeout);
  Head(const Head&) = delete;
  Head& operator=(const Head&) = delete;
  ~Head() { leave(); }

  /// How many workers each node gets, in a pool with that many in all.
  [[nodiscard]] std::vector<std::uint64_t> divide(std::optional<std::uint64_t> workers);
  /// The nodes that have some of those, for the engine.
  [[nodiscard]] std::vector<sched::Node> nodes_of(std::span<const std::uint64_t> workers) const;
  /// Starts those on the other nodes. They are sent `greeting`.
  void spread(const std::shared_ptr<Engine>& engine, std::span<const std::uint64_t> workers,
              MessageWriter& greeting);

  /// Ends the agents, with any pools that they still have. Returns whether all nodes have lasted.
  bool leave();

 private:
  struct Watch {
    Silence silence{};
    double clock_error = os::forever.count();
    int answers = 0;
    bool is_lost = false;
    bool has_left = false;
  };

  void run();
  void accept(std::size_t peer, const Notice& notice, std::string_view frames);
  void accept_beat(std::size_t peer, const Notice& notice);
  void beat();
  void lose(std::size_t peer, const std::string& how);
  [[nodiscard]] bool have_all_lasted() const;

  std::shared_ptr<Line> line_;
  os::Seconds timeout_;

  std::mutex mutex_;  ///< Guards all that follows.
  std::vector<Peer> peers_;
  std::vector<Watch> watches_;
  std::map<std::uint32_t, std::unique_ptr<SpreadPool>> pools_;
  std::uint32_t last_pool_ = 0;
  double beaten_at_ = 0;
  bool is_leaving_ = false;
  std::thread thread_;
};

}  // namespace shoal::pool
