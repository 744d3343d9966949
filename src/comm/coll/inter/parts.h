#pragma once

#include <cstddef>
#include <vector>

#include "comm/core/blocks.h"
#include "comm/core/rank_map.h"
#include "comm/core/view.h"

namespace shoal::comm {

/// How much of an array each of `takers` gets per round, in whole cache lines: `largest`, unless a
/// round would then take too much memory.
std::size_t share_of_round(std::size_t takers, std::size_t largest);

/// An array cut into rounds, with a part for each node in each. No part is longer than `largest`.
class Parts {
 public:
  /// Each round is one stretch of the array, divided evenly.
  Parts(const RankMap& rank_map, std::size_t bytes, std::size_t largest);
  /// A node's part is a stretch of the block of each of its ranks, in proportion to that.
  Parts(const RankMap& rank_map, const Blocks& blocks, std::size_t largest);

  [[nodiscard]] std::size_t rounds() const { return rounds_; }

  /// By local rank, if the parts follow blocks.
  [[nodiscard]] std::vector<Range> ranges(std::size_t round, int node) const;
  [[nodiscard]] View of(const View& array, std::size_t round, int node) const;

  /// Empty parts travel too, which keeps nodes in step. In the last round there is no need.
  [[nodiscard]] bool travels(std::size_t round, int node) const;

 private:
  const RankMap& rank_map_;
  const Blocks* blocks_ = nullptr;
  std::size_t bytes_ = 0;
  std::size_t stretch_ = 0;
  std::size_t rounds_;
};

}  // namespace shoal::comm
