#include "sched/costs.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <span>
#include <stdexcept>

namespace shoal::sched {
namespace {

double times(std::uint64_t count, double each) { return static_cast<double>(count) * each; }

}  // namespace

void Costs::append(std::uint64_t count, double each) {
  if (!std::isfinite(each) || each < 0) {
    throw std::invalid_argument(
        fmt::format("item {} costs {}, but a cost must be finite and not negative.", count_, each));
  }
  if (count > most_items - count_) {
    throw std::invalid_argument(fmt::format("items must be at most {}.", most_items));
  }
  if (count == 0) return;
  if (stretches_.empty()) {
    stretches_.push_back({0, 0, each, 0});
  } else if (const Stretch last = stretches_.back(); last.each != each) {
    stretches_.push_back(
        {count_, count_, each, last.before + times(last.end - last.begin, last.each)});
  }
  stretches_.back().end = count_ += count;
}

// Each stretch holds an item, which leaves few places to search if most costs differ.
const Costs::Stretch* Costs::find(std::uint64_t index) const {
  const std::uint64_t last = std::min<std::uint64_t>(index, stretches_.size() - 1);
  const std::uint64_t first = index - std::min(index, count_ - stretches_.size());
  const auto possible = std::span(stretches_).subspan(first, last - first + 1);
  return &*std::ranges::upper_bound(possible, index, {}, &Stretch::end);
}

double Costs::sum(std::uint64_t begin, std::uint64_t end) const {
  if (begin >= end) return 0;
  const Stretch* first = find(begin);
  if (end <= first->end) return times(end - begin, first->each);
  const Stretch* last = find(end - 1);
  return times(first->end - begin, first->each) + (last->before - first[1].before) +
         times(end - last->begin, last->each);
}

double Costs::variation() const {
  const double mean = total() / static_cast<double>(count_);
  if (stretches_.size() < 2 || mean == 0) return 0;
  double squares = 0;
  for (const Stretch& stretch : stretches_) {
    const double deviation = (stretch.each / mean) - 1;
    squares += times(stretch.end - stretch.begin, deviation * deviation);
  }
  return std::sqrt(squares / static_cast<double>(count_));
}

std::vector<ItemCost> Costs::slowest(std::size_t at_most) const {
  std::vector<Stretch> dearest(std::min(at_most, stretches_.size()));
  const auto rank = [](const Stretch& each) { return std::pair(-each.each, each.begin); };
  std::ranges::partial_sort_copy(stretches_, dearest, {}, rank, rank);
  std::vector<ItemCost> items;
  for (const Stretch& stretch : dearest) {
    for (auto index = stretch.begin; index < stretch.end && items.size() < at_most; ++index) {
      items.push_back({index, stretch.each});
    }
  }
  return items;
}

}  // namespace shoal::sched
