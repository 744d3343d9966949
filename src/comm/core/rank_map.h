#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "comm/core/blocks.h"

namespace shoal::comm {

/// Which ranks of a group share a node. Nodes are numbered by their lowest rank, and a rank's local
/// rank is its place among those of its node. Segments and channels know ranks by their local
/// ranks.
class RankMap {
 public:
  /// Ranks with equal labels share a node.
  RankMap(int rank, std::span<const std::uint64_t> labels);

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return static_cast<int>(node_of_.size()); }
  [[nodiscard]] int node() const { return node_of(rank_); }
  [[nodiscard]] int node_count() const { return static_cast<int>(nodes_.size()); }
  [[nodiscard]] int local_rank() const { return local_rank_of(rank_); }

  [[nodiscard]] int node_of(int rank) const { return node_of_[index(rank)]; }
  [[nodiscard]] int local_rank_of(int rank) const { return local_rank_of_[index(rank)]; }
  [[nodiscard]] bool is_local(int rank) const { return node_of(rank) == node(); }

  /// By local rank.
  [[nodiscard]] const std::vector<int>& ranks_on(int node) const { return nodes_[index(node)]; }
  [[nodiscard]] const std::vector<int>& local_ranks() const { return ranks_on(node()); }
  [[nodiscard]] int local_size() const { return static_cast<int>(local_ranks().size()); }
  [[nodiscard]] int leader_of(int node) const { return ranks_on(node).front(); }

 private:
  int rank_;
  std::vector<int> node_of_;
  std::vector<int> local_rank_of_;
  std::vector<std::vector<int>> nodes_;
};

}  // namespace shoal::comm
