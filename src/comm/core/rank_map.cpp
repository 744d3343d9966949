#include "comm/core/rank_map.h"

#include <map>

namespace shoal::comm {

RankMap::RankMap(int rank, std::span<const std::uint64_t> labels) : rank_(rank) {
  std::map<std::uint64_t, int> numbers;
  for (const std::uint64_t label : labels) {
    const auto [entry, is_new] = numbers.emplace(label, node_count());
    if (is_new) nodes_.emplace_back();
    std::vector<int>& ranks = nodes_[index(entry->second)];
    local_rank_of_.push_back(static_cast<int>(ranks.size()));
    ranks.push_back(size());
    node_of_.push_back(entry->second);
  }
}

}  // namespace shoal::comm
