#include "sched/run_log.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

namespace shoal::sched {
namespace {

constexpr std::size_t most_slowest = 256;
constexpr std::uint64_t most_bins = std::uint64_t{1} << 15U;

Span span_of(double start, double end, double busy, std::uint64_t items, bool opens_chunk) {
  busy = std::min(busy, end - start);
  return {start, end, busy, end - start - busy, items, opens_chunk ? 1U : 0U};
}

}  // namespace

std::size_t count_workers(const std::vector<Node>& nodes) {
  std::size_t count = 0;
  for (const Node& node : nodes) count += node.workers;
  return count;
}

std::size_t node_of(const std::vector<Node>& nodes, std::size_t worker) {
  std::size_t node = 0;
  while (worker >= nodes[node].workers) worker -= nodes[node++].workers;
  return node;
}

RunLog::RunLog(std::string name, std::shared_ptr<const std::vector<Node>> nodes,
               std::optional<std::uint64_t> chunksize, double start)
    : name_(std::move(name)),
      chunksize_(chunksize),
      start_(start),
      nodes_(std::move(nodes)),
      lanes_(count_workers(*nodes_), Lane(count_workers(*nodes_))),
      cpu_(lanes_.size()) {}

void RunLog::add(std::size_t worker, const Lap& lap) {
  cpu_[worker].watched += lap.cpu.watched;
  cpu_[worker].used += lap.cpu.used;
  cpu_[worker].denied += lap.cpu.denied;
  items_ = std::max(items_, lap.index + 1);
  // Another node's times may step back, when the estimate of its clock changes.
  const auto earlier = lanes_[worker].spans();
  double since = std::max(lap.since - start_, earlier.empty() ? 0.0 : earlier.back().end);
  if (lap.skipped > 0) {
    const double until = std::max(lap.start - start_, since);
    lanes_[worker].add(span_of(since, until, lap.skipped_busy(), lap.skipped, false));
    since = until;
    add_to_bins(lap.index - std::min<std::uint64_t>(lap.index, lap.skipped), lap.index,
                lap.skipped_cost);
  }
  lanes_[worker].add(
      span_of(since, std::max(lap.done - start_, since), lap.busy, 1, lap.opens_chunk));
  add_cost({lap.index, lap.busy});
  sum_ += lap.busy + lap.skipped_busy();
  sum_of_squares_ += (lap.busy * lap.busy) + (lap.skipped_busy() * lap.skipped_cost);
  if (!lap.opens_chunk) return;
  ++totals_.chunk_count;
  last_opening_ = std::max(last_opening_, lap.index);
}

void RunLog::add_cost(ItemCost item) {
  if (slowest_.size() < most_slowest) {
    slowest_.push_back(item);
    std::ranges::push_heap(slowest_, std::greater(), &ItemCost::cost);
    return;
  }
  if (item.cost > slowest_.front().cost) {
    std::ranges::pop_heap(slowest_, std::greater(), &ItemCost::cost);
    std::swap(item, slowest_.back());
    std::ranges::push_heap(slowest_, std::greater(), &ItemCost::cost);
  }
  add_to_bins(item.index, item.index + 1, item.cost);
}

void RunLog::add_to_bins(std::uint64_t begin, std::uint64_t end, double each) {
  widen_bins_for(end);
  for (std::uint64_t bin = begin / bin_width_; begin < end; ++bin) {
    const std::uint64_t stop = std::min(end, (bin + 1) * bin_width_);
    bins_[bin] += static_cast<double>(stop - begin) * each;
    begin = stop;
  }
}

void RunLog::widen_bins_for(std::uint64_t items) {
  if (items <= bins_.size() * bin_width_) return;
  for (; items > most_bins * bin_width_; bin_width_ *= 2) {
    for (std::size_t bin = 1; bin < bins_.size(); ++bin) {
      bins_[bin / 2] += std::exchange(bins_[bin], 0);
    }
  }
  bins_.resize(std::max<std::size_t>(bins_.size(), (items + bin_width_ - 1) / bin_width_));
}

void RunLog::finish(std::optional<std::uint64_t> items, double now) {
  items_ = items.value_or(items_);
  widen_bins_for(items_);
  if (items_ > 0) totals_.makespan = now - start_;
  if (totals_.chunk_count > 0) {
    totals_.last_chunk = std::min(items_ - last_opening_, chunksize_.value_or(items_));
  }
}

void RunLog::interrupt(double now) {
  finish(std::nullopt, now);
  totals_.makespan = now - start_;
  is_running_ = true;
}

Costs RunLog::costs() const {
  std::vector<ItemCost> slow = slowest_;
  std::ranges::sort(slow, {}, &ItemCost::index);
  // An item has two laps if its worker died between the first and the result.
  slow.erase(std::ranges::unique(slow, {}, &ItemCost::index).begin(), slow.end());
  Costs costs;
  auto next = slow.begin();
  for (std::uint64_t bin = 0; costs.count() < items_; ++bin) {
    const std::uint64_t end = std::min(items_, costs.count() + bin_width_);
    const auto beyond = std::ranges::lower_bound(slow, end, {}, &ItemCost::index);
    const double others =
        static_cast<double>(end - costs.count()) - static_cast<double>(beyond - next);
    const double mean = others > 0 ? bins_[bin] / others : 0;
    for (; next != beyond; ++next) {
      costs.append(next->index - costs.count(), mean);
      costs.append(1, next->cost);
    }
    costs.append(end - costs.count(), mean);
  }
  return costs;
}

double RunLog::variation() const {
  if (sum_ == 0) return 0;
  const double ratio = sum_of_squares_ * static_cast<double>(items_) / (sum_ * sum_);
  return std::sqrt(std::max(ratio - 1, 0.0));
}

}  // namespace shoal::sched
