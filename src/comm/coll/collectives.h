#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "comm/core/blocks.h"
#include "comm/core/rank_map.h"
#include "comm/core/view.h"
#include "comm/shm/channel.h"
#include "os/function_ref.h"

namespace shoal::comm {

/// What the body of a call is written on: the algorithms for all ranks of a group, on one node or
/// on many. Arguments have been checked. None returns on any rank before all ranks' calls have been
/// compared, except on the root of a small broadcast. movement.h and reduction.h say what each
/// does.
class Collectives {
 public:
  using Sizes = std::span<const std::size_t>;
  using Sink = os::FunctionRef<void(Range, const View&)>;

  Collectives(const RankMap& rank_map, Channel& channel) : rank_map_(rank_map), channel_(channel) {}
  Collectives(const Collectives&) = delete;
  Collectives& operator=(const Collectives&) = delete;
  virtual ~Collectives() = default;

  [[nodiscard]] int rank() const { return rank_map_.rank(); }
  [[nodiscard]] int size() const { return rank_map_.size(); }
  [[nodiscard]] const RankMap& rank_map() const { return rank_map_; }
  /// Among the ranks of this node.
  [[nodiscard]] Channel& channel() const { return channel_; }

  /// The local rank of this node's sender in a call with `root`.
  [[nodiscard]] int local_sender(int root) const {
    return rank_map_.is_local(root) ? rank_map_.local_rank_of(root) : 0;
  }

  virtual void barrier() = 0;
  virtual void broadcast(const View& data, int root) = 0;
  virtual void reduce(const View& in, const View& out, Op op, std::optional<int> root) = 0;
  virtual void reduce_scatter(const View& in, const View& out, const Blocks& blocks, Op op) = 0;
  virtual void gather(const View& in, const View& out, const Blocks& blocks,
                      std::optional<int> root) = 0;
  virtual void scatter(const View& in, const View& out, const Blocks& blocks, int root) = 0;
  virtual void all_to_all(const View& in, const View& out) = 0;
  virtual void all_to_all(const View& in, const View& out, Sizes in_counts, Sizes out_counts) = 0;

  /// Passes the `bytes` of the root's `source` to `sink` on each node's sender, in
  /// pieces. The other ranks may return first.
  virtual void spread(const View& source, std::size_t bytes, int root, Sink sink) = 0;

  /// Every rank's trivially copyable `value`.
  template <class T>
  std::vector<T> all_gather_value(const T& value) {
    std::vector<T> values(index(size()));
    gather(View::bytes_of(value), View::bytes_of(values), Blocks(sizeof(T)), std::nullopt);
    return values;
  }

 private:
  const RankMap& rank_map_;
  Channel& channel_;
};

}  // namespace shoal::comm
