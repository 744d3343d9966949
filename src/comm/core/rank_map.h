#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "comm/core/blocks.h"

namespace shoal::comm {

/// Which ranks of a group share a node. Nodes are numbered by their lowest rank, and a rank's seat
/// is its place among those of its node. Segments and channels know ranks by their seats.
class Roster {
 public:
  /// Ranks with equal labels share a node.
  Roster(int rank, std::span<const std::uint64_t> labels);

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return static_cast<int>(node_of_.size()); }
  [[nodiscard]] int node() const { return node_of(rank_); }
  [[nodiscard]] int node_count() const { return static_cast<int>(nodes_.size()); }
  [[nodiscard]] int seat() const { return seat_of(rank_); }

  [[nodiscard]] int node_of(int rank) const { return node_of_[index(rank)]; }
  [[nodiscard]] int seat_of(int rank) const { return seat_of_[index(rank)]; }
  [[nodiscard]] bool is_near(int rank) const { return node_of(rank) == node(); }

  /// By seat.
  [[nodiscard]] const std::vector<int>& ranks_on(int node) const { return nodes_[index(node)]; }
  [[nodiscard]] const std::vector<int>& near() const { return ranks_on(node()); }
  [[nodiscard]] int near_count() const { return static_cast<int>(near().size()); }
  [[nodiscard]] int leader_of(int node) const { return ranks_on(node).front(); }

 private:
  int rank_;
  std::vector<int> node_of_;
  std::vector<int> seat_of_;
  std::vector<std::vector<int>> nodes_;
};

}  // namespace shoal::comm
