#include "comm/coll/inter/parts.h"

#include <algorithm>

namespace shoal::comm {
namespace {

constexpr std::size_t round_bytes = std::size_t{4} * 1024 * 1024;

// A smaller part costs as much to send as this one.
constexpr std::size_t smallest_part = 4096;

std::size_t whole_lines(std::size_t bytes) { return std::max<std::size_t>(bytes / 64 * 64, 64); }

std::size_t rounds_over(const RankMap& rank_map, const Blocks& blocks, std::size_t part) {
  std::size_t rounds = 1;
  for (int node = 0; node < rank_map.node_count(); ++node) {
    std::size_t bytes = 0;
    for (const int rank : rank_map.ranks_on(node)) bytes += blocks[rank].bytes;
    // Each rank's stretch is rounded up to a whole line.
    const std::size_t slack = std::min(64 * rank_map.ranks_on(node).size(), part / 2);
    rounds = std::max(rounds, rounds_for(bytes, part - slack));
  }
  return rounds;
}

}  // namespace

std::size_t share_of_round(std::size_t takers, std::size_t largest) {
  return whole_lines(std::min(std::max(round_bytes / takers, smallest_part), largest));
}

Parts::Parts(const RankMap& rank_map, std::size_t bytes, std::size_t largest)
    : rank_map_(rank_map),
      bytes_(bytes),
      stretch_(share_of_round(index(rank_map.node_count()), largest)),
      rounds_(rounds_for(bytes, stretch_ * index(rank_map.node_count()))) {}

Parts::Parts(const RankMap& rank_map, const Blocks& blocks, std::size_t largest)
    : rank_map_(rank_map),
      blocks_(&blocks),
      rounds_(
          rounds_over(rank_map, blocks, share_of_round(index(rank_map.node_count()), largest))) {}

std::vector<Range> Parts::ranges(std::size_t round, int node) const {
  if (blocks_ == nullptr) {
    const std::size_t nodes = index(rank_map_.node_count());
    const Range all = Range{0, bytes_}.stretch(round, stretch_ * nodes);
    const std::size_t even = round_up(divide_up(all.bytes, nodes), 64);
    return {all.stretch(index(node), std::min(std::max(even, smallest_part), stretch_))};
  }
  std::vector<Range> ranges;
  for (const int rank : rank_map_.ranks_on(node)) {
    const Range block = (*blocks_)[rank];
    ranges.push_back(block.stretch(round, round_up(divide_up(block.bytes, rounds_), 64)));
  }
  return ranges;
}

View Parts::of(const View& array, std::size_t round, int node) const {
  std::vector<View> slices;
  for (const Range range : ranges(round, node)) {
    slices.push_back(array.slice(range.offset, range.bytes));
  }
  return slices.size() == 1 ? slices[0] : View::joined(slices, array.dtype());
}

bool Parts::travels(std::size_t round, int node) const {
  return round + 1 < rounds_ ||
         std::ranges::any_of(ranges(round, node), [](Range range) { return range.bytes > 0; });
}

}  // namespace shoal::comm
