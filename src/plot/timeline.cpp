#include "plot/timeline.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "plot/strips.h"
#include "plot/svg.h"
#include "plot/words.h"

namespace shoal::plot {
namespace {

using sched::Schedule;

constexpr int left = 44;
constexpr int columns = 770;
constexpr std::size_t most_svg_rows = 256;
constexpr std::size_t most_strips = 4000;
// By Tone.
constexpr std::array<std::string_view, 3> tones{colour::blue, "#7db8e8", "#4a93cf"};

// Collects a panel's shapes by paint, and joins neighbours that look the same.
class Rows {
 public:
  Rows(int width, int height) : width_(width), height_(height) {}

  void add(int top, std::span<const Strip> strips) {
    idle_.box(left, top, width_, height_);
    for (auto first = strips.begin(); first != strips.end();) {
      const auto last = std::adjacent_find(first, strips.end(), [&](auto& one, auto& next) {
        return one.right != next.left || look_of(one) != look_of(next);
      });
      const auto end = last == strips.end() ? last : last + 1;
      const auto [tone, busy, occupied] = look_of(*first);
      const int width = (end - 1)->right - first->left;
      const int floor = top + height_;
      busy_.at(static_cast<std::size_t>(tone)).box(left + first->left, floor - busy, width, busy);
      overhead_.box(left + first->left, floor - occupied, width, occupied - busy);
      first = end;
    }
    for (const Strip& strip : strips) {
      if (strip.opens_item && strip.left > 0) gaps_.box(left + strip.left, top, 1, height_);
    }
  }

  void draw(Svg& svg) const {
    svg.fill(idle_, colour::grid);
    for (std::size_t tone = 0; tone < tones.size(); ++tone)
      svg.fill(busy_.at(tone), tones.at(tone));
    svg.fill(overhead_, colour::orange);
    svg.fill(gaps_, "#fff", 0.8);
  }

 private:
  // Where many items share a strip, its height is divided as its time is.
  [[nodiscard]] std::tuple<Tone, int, int> look_of(const Strip& strip) const {
    const auto pixels = [&](double share) {
      return static_cast<int>(std::lround(share * height_));
    };
    return {strip.tone, pixels(strip.busy), pixels(strip.busy + strip.overhead)};
  }

  int width_;
  int height_;
  Path idle_;
  std::array<Path, tones.size()> busy_;
  Path overhead_;
  Path gaps_;
};

int end_of(const Schedule& schedule, const Axis& time, int width) {
  return static_cast<int>(std::lround(time.place_of(schedule.totals.makespan) * width));
}

double x_of(double place) { return left + (place * columns); }

void draw_tail(Svg& svg, const Schedule& schedule, const Axis& time, int top, int bottom) {
  const double makespan = schedule.totals.makespan;
  const double end = x_of(time.place_of(makespan));
  const double start = x_of(time.place_of(start_of_tail(schedule)));
  svg.stroke(Path().move(end, top - 4).line(end, bottom), colour::ink);
  if (end - start < 4 || schedule.measures.is_running) return;
  svg.stroke(Path().move(end, top - 4).line(start, top - 4).line(start, bottom), colour::red, 1,
             true);
  svg.text(std::max(end, x_of(0.75)), top - 8,
           "tail " + percent(1 - (start_of_tail(schedule) / makespan)), {Anchor::end, colour::red});
}

// Returns its lower edge.
int draw_panel(Svg& svg, const Schedule& schedule, const Axis& time, int top, std::size_t panels) {
  constexpr int title_height = 16;
  constexpr int cpu_x = Svg::width - 8;
  const int busy_x = schedule.is_measured ? cpu_x - 38 : cpu_x;
  const auto bands = bands_to_show(schedule, std::max<std::size_t>(most_svg_rows / panels, 2), 4);
  const std::size_t shown = count_rows(bands);
  const int pitch = std::clamp(400 / static_cast<int>(shown), 4, 30);
  const int height = pitch - std::max(pitch / 8, 1);
  const auto grain =
      static_cast<int>(std::max<std::size_t>(panels * shown * columns / most_strips, 3));
  svg.text(left, top + 13, title_of(schedule), heading);
  svg.text(left, top + 30, figures_of(schedule, shown));
  svg.text(busy_x, top + 30, "busy", {.anchor = Anchor::end});
  if (schedule.is_measured) svg.text(cpu_x, top + 30, "CPU", {.anchor = Anchor::end});
  top += 38;
  Rows rows(end_of(schedule, time, columns), height);
  const auto labelled = static_cast<std::size_t>((11 + pitch) / pitch);
  int bottom = top;
  for (const auto& [title, workers] : bands) {
    if (!title.empty()) {
      bottom += title_height;
      svg.text(left, bottom - 4, title, {.colour = colour::ink});
    }
    for (std::size_t row = 0; row < workers.size(); ++row, bottom += pitch) {
      rows.add(bottom, strips_of(schedule.lanes[workers[row]], time, columns, grain));
      if (row % labelled != 0) continue;
      const double baseline = bottom + (height / 2.0) + 4;
      svg.text(left - 6, baseline, std::to_string(workers[row]), {.anchor = Anchor::end});
      svg.text(busy_x, baseline, percent(schedule.busy_share(workers[row])),
               {.anchor = Anchor::end});
      if (schedule.is_measured)
        svg.text(cpu_x, baseline, cpu_of(schedule, workers[row]), {.anchor = Anchor::end});
    }
  }
  rows.draw(svg);
  draw_tail(svg, schedule, time, top, bottom);
  return bottom;
}

std::string as_svg(std::span<const Schedule> schedules, const Axis& time) {
  Svg svg;
  int y = 0;
  for (const Schedule& each : schedules) y = draw_panel(svg, each, time, y + 12, schedules.size());
  Path marks;
  for (const Tick& tick : time.ticks(10)) {
    marks.move(x_of(tick.place), y).line(x_of(tick.place), y + 5);
    svg.text(x_of(tick.place), y + 17, tick.label, {.anchor = Anchor::middle});
  }
  svg.stroke(marks, colour::faint);
  y += 42;
  svg.fill(Path().box(left, y - 10, 12, 12), tones[0]);
  int x = svg.key(left + 12, y, tones[1], "chunks, divided into items");
  x = svg.key(x, y, tones[2], "many short chunks");
  x = svg.key(x, y, colour::orange, "overhead");
  svg.key(x, y, colour::grid, "idle");
  svg.text(left + columns, y, "a row for each worker, over time", {.anchor = Anchor::end});
  return svg.finish(y + 14, title_of(schedules.front()));
}

std::string text_row(std::span<const Strip> strips, int width, int end) {
  std::string row = std::string(static_cast<std::size_t>(end), '.');
  row.resize(static_cast<std::size_t>(width), ' ');
  for (const Strip& strip : strips) {
    const char busy = strip.tone == Tone::blur ? '#' : '=';
    const char occupied = strip.busy >= strip.overhead ? busy : '+';
    const auto first = row.begin() + strip.left;
    std::fill(first, row.begin() + strip.right, strip.busy + strip.overhead < 0.5 ? '.' : occupied);
    if (strip.opens_item && *first == '=') *first = '|';
    if (strip.opens_chunk && *first != '.') *first = '[';
  }
  return row;
}

std::string as_text(std::span<const Schedule> schedules, const Axis& time) {
  constexpr int width = 64;
  constexpr std::size_t most_rows = 32;
  std::string text;
  for (const Schedule& schedule : schedules) {
    const auto bands = bands_to_show(schedule, most_rows, 1);
    text += fmt::format("{}{}\n{}\n", text.empty() ? "" : "\n", title_of(schedule),
                        figures_of(schedule, count_rows(bands)));
    const int end = end_of(schedule, time, width);
    for (const auto& [title, workers] : bands) {
      if (!title.empty()) text += title + "\n";
      for (const std::size_t worker : workers) {
        text += fmt::format("{:>5} {} {:>5}{}\n", worker,
                            text_row(strips_of(schedule.lanes[worker], time, width, 2), width, end),
                            percent(schedule.busy_share(worker)),
                            schedule.is_measured ? ", CPU " + cpu_of(schedule, worker) : "");
      }
    }
  }
  return fmt::format(
      "{}      {}\n      [ chunk   | item   = busy   # many short chunks   + overhead   . idle\n",
      text, ruler(time, width));
}

}  // namespace

Picture timeline(std::span<const Schedule> schedules) {
  Axis time{.high = 0, .label = short_number};
  for (const Schedule& each : schedules) {
    time.high = std::max(time.high, each.totals.makespan);
    if (each.is_measured) time.label = duration;
  }
  return {as_svg(schedules, time), as_text(schedules, time)};
}

}  // namespace shoal::plot
