#include "plot/strips.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "os/function_ref.h"
#include "plot/words.h"

namespace shoal::plot {
namespace {

using sched::Span;

double end_of(const sched::Lane& lane) {
  return lane.spans().empty() ? 0 : lane.spans().back().end;
}

class StripMaker {
 public:
  StripMaker(const Axis& time, int columns, double resolution)
      : time_(time), columns_(columns), resolution_(resolution) {}

  // The spans of one chunk, or one span with several.
  void add_group(std::span<const Span> group) {
    const bool is_clear =
        group.front().chunks <= 1 && group.back().end - group.front().start > 1.5 * resolution_;
    if (is_clear) tone_ = tone_ == Tone::odd ? Tone::even : Tone::odd;
    bool opens_chunk = is_clear;
    for (const Span& span : group) {
      const std::size_t before = strips_.size();
      add(span, is_clear ? tone_ : Tone::blur);
      if (strips_.size() > before) strips_[before].opens_chunk = std::exchange(opens_chunk, false);
    }
  }

  std::vector<Strip> finish() { return std::move(strips_); }

 private:
  [[nodiscard]] int column_of(double time) const {
    return static_cast<int>(std::lround(time_.place_of(time) * columns_));
  }

  // Within one item, the overhead is drawn first.
  void add(const Span& span, Tone tone) {
    const double length = span.end - span.start;
    const int left = column_of(span.start);
    const int right = column_of(span.end);
    if (left >= right) return;
    const bool follows_item = std::exchange(is_item_, span.items == 1 && length > resolution_);
    if (!is_item_) {
      return strips_.push_back(
          {left, right, span.busy / length, span.overhead / length, tone, false, follows_item});
    }
    const int middle = std::clamp(column_of(span.start + span.overhead), left, right);
    if (left < middle) strips_.push_back({left, middle, 0, 1, tone, false, true});
    if (middle < right) strips_.push_back({middle, right, 1, 0, tone, false, left == middle});
  }

  const Axis& time_;
  int columns_;
  double resolution_;
  Tone tone_ = Tone::even;
  bool is_item_ = false;
  std::vector<Strip> strips_;
};

}  // namespace

std::vector<Strip> strips_of(const sched::Lane& lane, const Axis& time, int columns, int grain) {
  const double resolution = time.high * grain / columns;
  const std::vector<Span> spans = sched::coarsen(lane.spans(), resolution);
  StripMaker maker(time, columns, resolution);
  for (auto first = spans.begin(); first != spans.end();) {
    const auto next =
        std::find_if(first + 1, spans.end(), [](const Span& span) { return span.chunks > 0; });
    // Of several chunks in one span, the last may go on for long.
    const auto end = first->chunks > 1 ? first + 1 : next;
    maker.add_group({first, end});
    first = end;
  }
  return maker.finish();
}

namespace {

// Of the numbers from `first` to `end`, evenly by when they have finished.
std::vector<std::size_t> sample(std::size_t first, std::size_t end, std::size_t at_most,
                                os::FunctionRef<double(std::size_t)> finish_of) {
  std::vector<std::size_t> all(end - first);
  std::iota(all.begin(), all.end(), first);
  if (all.size() <= at_most) return all;
  std::ranges::sort(all, {}, [&](std::size_t each) { return std::pair(finish_of(each), each); });
  std::vector<std::size_t> shown;
  for (std::size_t row = 0; row < at_most; ++row) {
    shown.push_back(all[row * (all.size() - 1) / (at_most - 1)]);
  }
  std::ranges::sort(shown);
  return shown;
}

std::string title_of_node(const sched::Schedule& schedule, const sched::Node& node,
                          std::size_t first) {
  double busy = 0;
  for (std::size_t worker = first; worker < first + node.workers; ++worker)
    busy += schedule.busy_share(worker);
  return fmt::format("{}: {}, {} busy", node.name, count_of(node.workers, "worker"),
                     percent(busy / static_cast<double>(node.workers)));
}

}  // namespace

std::vector<Band> bands_to_show(const sched::Schedule& schedule, std::size_t at_most,
                                std::size_t title_rows) {
  const auto worker_end = [&](std::size_t worker) { return end_of(schedule.lanes[worker]); };
  const std::vector<sched::Node>& nodes = schedule.measures.nodes;
  if (nodes.size() < 2) return {{"", sample(0, schedule.lanes.size(), at_most, worker_end)}};
  std::vector<std::size_t> firsts{0};
  std::vector<double> ends;
  for (const sched::Node& node : nodes) {
    const auto lanes = std::span(schedule.lanes).subspan(firsts.back(), node.workers);
    ends.push_back(end_of(*std::ranges::max_element(lanes, {}, end_of)));
    firsts.push_back(firsts.back() + node.workers);
  }
  const auto shown = sample(0, nodes.size(), std::max<std::size_t>(at_most / (title_rows + 2), 2),
                            [&](std::size_t node) { return ends[node]; });
  const std::size_t rows = std::max(at_most / shown.size(), title_rows + 2) - title_rows;
  std::vector<Band> bands;
  for (const std::size_t node : shown) {
    bands.push_back({title_of_node(schedule, nodes[node], firsts[node]),
                     sample(firsts[node], firsts[node + 1], rows, worker_end)});
  }
  return bands;
}

std::size_t count_rows(const std::vector<Band>& bands) {
  std::size_t rows = 0;
  for (const Band& band : bands) rows += band.workers.size();
  return rows;
}

std::string cpu_of(const sched::Schedule& schedule, std::size_t worker) {
  if (!schedule.is_measured) return "";
  const double makespan = schedule.totals.makespan;
  return percent(makespan > 0 ? schedule.measures.cpu[worker].used / makespan : 0);
}

double start_of_tail(const sched::Schedule& schedule) {
  return end_of(*std::ranges::min_element(schedule.lanes, {}, end_of));
}

std::string title_of(const sched::Schedule& schedule) {
  const std::string chunks = count_of(schedule.totals.chunk_count, "chunk");
  const std::string size = schedule.chunksize ? " of " + count(*schedule.chunksize) : "";
  if (!schedule.is_measured) return fmt::format("{}: {}{}", schedule.policy_name(), chunks, size);
  std::string_view how = schedule.chunksize ? "" : ", sized by shoal";
  if (schedule.chunksize == schedule.model->size_for({.policy = sched::Policy::stdlib})) {
    how = ", the standard pool's size";
  }
  return fmt::format("{}: {}{} in {}{}{}", schedule.name,
                     count_of(schedule.model->costs().count(), "item"),
                     schedule.measures.is_running ? " so far," : "", chunks, size, how);
}

std::string figures_of(const sched::Schedule& schedule, std::size_t shown) {
  const double makespan = schedule.totals.makespan;
  std::string text =
      fmt::format("makespan {}, ADE {}, RDE {}, PE {}",
                  schedule.is_measured ? duration(makespan) : number(makespan),
                  percent(schedule.ade), percent(schedule.rde()), percent(schedule.pe));
  if (shown < schedule.lanes.size()) {
    text += fmt::format("; {} of {}", shown, count_of(schedule.lanes.size(), "worker"));
  }
  const std::size_t nodes = schedule.measures.nodes.size();
  return nodes > 1 ? fmt::format("{}; {}", text, count_of(nodes, "node")) : text;
}

}  // namespace shoal::plot
