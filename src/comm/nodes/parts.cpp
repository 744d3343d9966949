#include "comm/nodes/parts.h"

#include <algorithm>

namespace shoal::comm {
namespace {

constexpr std::size_t round_bytes = std::size_t{4} * 1024 * 1024;

// A smaller part costs as much to send as this one.
constexpr std::size_t smallest_part = 4096;

std::size_t whole_lines(std::size_t bytes) { return std::max<std::size_t>(bytes / 64 * 64, 64); }

std::size_t most_ranks_on_a_node(const Roster& roster) {
  std::size_t most = 1;
  for (int node = 0; node < roster.node_count(); ++node) {
    most = std::max(most, roster.ranks_on(node).size());
  }
  return most;
}

}  // namespace

std::size_t share_of_round(std::size_t takers, std::size_t largest) {
  return whole_lines(std::min(std::max(round_bytes / takers, smallest_part), largest));
}

Parts::Parts(const Roster& roster, std::size_t bytes, std::size_t largest)
    : roster_(roster),
      bytes_(bytes),
      stretch_(share_of_round(index(roster.node_count()), largest)),
      rounds_(rounds_for(bytes, stretch_ * index(roster.node_count()))) {}

Parts::Parts(const Roster& roster, const Blocks& blocks, std::size_t largest)
    : roster_(roster),
      blocks_(&blocks),
      stretch_(whole_lines(share_of_round(index(roster.node_count()), largest) /
                           most_ranks_on_a_node(roster))),
      rounds_(rounds_for(blocks.largest(), stretch_)) {}

std::vector<Range> Parts::ranges(std::size_t round, int node) const {
  if (blocks_ == nullptr) {
    const std::size_t nodes = index(roster_.node_count());
    const Range all = Range{0, bytes_}.stretch(round, stretch_ * nodes);
    const std::size_t even = round_up(divide_up(all.bytes, nodes), 64);
    return {all.stretch(index(node), std::min(std::max(even, smallest_part), stretch_))};
  }
  std::vector<Range> ranges;
  for (const int rank : roster_.ranks_on(node)) {
    ranges.push_back((*blocks_)[rank].stretch(round, stretch_));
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
