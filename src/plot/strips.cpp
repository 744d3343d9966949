#include "plot/strips.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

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

std::vector<std::size_t> workers_to_show(const sched::Schedule& schedule, std::size_t at_most) {
  std::vector<std::size_t> all(schedule.lanes.size());
  std::iota(all.begin(), all.end(), 0);
  if (all.size() <= at_most) return all;
  std::ranges::sort(
      all, {}, [&](std::size_t each) { return std::pair(end_of(schedule.lanes[each]), each); });
  std::vector<std::size_t> shown;
  for (std::size_t row = 0; row < at_most; ++row) {
    shown.push_back(all[row * (all.size() - 1) / (at_most - 1)]);
  }
  std::ranges::sort(shown);
  return shown;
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
  return fmt::format("{}: {} in {}{}{}", schedule.name,
                     count_of(schedule.model->costs().count(), "item"), chunks, size, how);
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
  return text;
}

}  // namespace shoal::plot
