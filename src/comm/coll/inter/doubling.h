#pragma once

#include <vector>

#include "comm/coll/inter/net_call.h"

namespace shoal::comm::inter {

/// A trip between two nodes takes about as long as sending this much more.
inline constexpr std::size_t worth_one_trip = std::size_t{32} * 1024;

/// The most that one opening carries.
std::size_t largest_cargo(const Channel& channel);

/// Gives each leader a block from every node, in the openings of a call without a sender of its
/// own. What a leader has doubles with each round, as in Bruck's all_gather. It passes blocks on
/// rather than sums, since those must be made in node order.
class Doubling {
 public:
  using BytesOf = os::FunctionRef<std::size_t(int)>;

  /// `fill` makes an exchange among the ranks of this node, unless there is only one, in which the
  /// leader fills its block. The other ranks go on at once, and must then wait for their leader.
  Doubling(NetCall& net_call, BytesOf bytes_of_node, os::FunctionRef<void(const View&)> fill);

  /// On the leader.
  [[nodiscard]] const View& block_of(int node) const { return blocks_[index(node)]; }

 private:
  std::vector<Packet> packets_;
  std::vector<View> blocks_;
};

}  // namespace shoal::comm::inter
