#pragma once

#include <map>
#include <memory>
#include <set>

#include "pool/remote/proxy.h"

namespace shoal::pool {

/// What a pool needs of the line's thread until its next look.
struct Wishes {
  bool has_tasks = false;             ///< Some of its decisions then depend on the time.
  double rest = os::forever.count();  ///< The shortest of those of the nodes with tasks.
  bool hesitates = false;             ///< Another node is idle, and may soon be given some.
  bool has_room = false;              ///< New tasks would go to another node.
};

/// One pool's proxies, by their peers.
class SpreadPool {
 public:
  SpreadPool(std::shared_ptr<Engine> engine, std::uint32_t id, Line& to_nodes)
      : engine_(std::move(engine)), id_(id), line_(to_nodes) {}
  SpreadPool(const SpreadPool&) = delete;
  SpreadPool& operator=(const SpreadPool&) = delete;
  ~SpreadPool() { engine_->set_has_other_nodes(false); }

  /// `workers` has a number for each of `peers`, of which the first is this node.
  void open(std::span<const Peer> peers, std::span<const std::uint64_t> workers,
            const MessageWriter& greeting);

  void accept(std::size_t peer, const Notice& notice, std::string_view frames);
  void advance(Wishes& wishes);
  /// Fails or retries what that node held, and goes on without it.
  void lose(std::size_t peer, std::string_view how);
  [[nodiscard]] bool has_ended() const { return unended_.empty(); }

 private:
  enum class Told : std::uint8_t { nothing, to_close, to_terminate };

  void fail(std::size_t peer, std::string_view why);
  void remove(std::size_t peer, std::string_view how);
  void tell_to_end();

  std::shared_ptr<Engine> engine_;
  std::uint32_t id_;
  Line& line_;
  std::map<std::size_t, Proxy> proxies_;
  std::set<std::size_t> unended_;  ///< The peers on which it may still have processes.
  Told told_ = Told::nothing;
};

}  // namespace shoal::pool
