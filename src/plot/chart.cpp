#include "plot/chart.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <ranges>

#include "plot/svg.h"

namespace shoal::plot {
namespace {

constexpr std::array paints{colour::orange, colour::blue, colour::green,
                            colour::purple, colour::red,  colour::faint};
constexpr std::string_view symbols = "o*x+@#";
static_assert(paints.size() == symbols.size());

class Legend {
 public:
  explicit Legend(std::span<const Chart> charts) {
    for (const Chart& chart : charts) {
      for (const Series& series : chart.series) {
        if (std::ranges::count(names_, series.name) == 0) names_.push_back(series.name);
      }
    }
  }

  [[nodiscard]] const std::vector<std::string>& names() const { return names_; }
  [[nodiscard]] std::size_t style_of(const std::string& name) const {
    return static_cast<std::size_t>(std::ranges::find(names_, name) - names_.begin()) %
           paints.size();
  }

 private:
  std::vector<std::string> names_;
};

struct Frame {
  static constexpr int width = 370;
  static constexpr int height = 170;

  [[nodiscard]] double x_at(double place) const { return left + (place * width); }
  [[nodiscard]] double y_at(double place) const { return top + ((1 - place) * height); }

  int left;
  int top;
};

void draw_axes(Svg& svg, const Chart& chart, Frame frame) {
  svg.text(frame.left, frame.top - 10, chart.title,
           {.colour = colour::ink, .size = 12, .is_bold = true});
  Path grid;
  for (const Tick& tick : chart.y.ticks(5)) {
    const double y = frame.y_at(tick.place);
    grid.move(frame.x_at(0), y).line(frame.x_at(1), y);
    svg.text(frame.left - 6, y + 4, tick.label, {.anchor = Anchor::end});
  }
  for (const Tick& tick : chart.x.ticks(7)) {
    const double x = frame.x_at(tick.place);
    grid.move(x, frame.y_at(0)).line(x, frame.y_at(1));
    svg.text(x, frame.y_at(0) + 15, tick.label, {.anchor = Anchor::middle});
  }
  svg.stroke(grid, colour::grid);
  for (const Mark& mark : chart.marks) {
    if (mark.x < chart.x.low || mark.x > chart.x.high) continue;
    const double x = frame.x_at(chart.x.place_of(mark.x));
    svg.stroke(Path().move(x, frame.y_at(0)).line(x, frame.y_at(1)), colour::faint, 1, true);
    svg.text(x + 3, frame.y_at(1) + 10, mark.label);
  }
  svg.text(frame.x_at(0.5), frame.y_at(0) + 31, chart.across, {.anchor = Anchor::middle});
}

// The line runs along the low values and back along the high ones.
void draw_series(Svg& svg, const Chart& chart, const Series& series, Frame frame,
                 std::string_view paint) {
  Path outline;
  const auto visit = [&](double x, double y) {
    x = frame.x_at(chart.x.place_of(x));
    y = frame.y_at(chart.y.place_of(y));
    outline.data().empty() ? outline.move(x, y) : outline.line(x, y);
  };
  for (const Point& point : series.points) visit(point.x, point.low);
  if (std::ranges::any_of(series.points, [](const Point& each) { return each.low != each.high; })) {
    for (const Point& point : series.points | std::views::reverse) visit(point.x, point.high);
    svg.fill(outline, paint, 0.4);
  }
  svg.stroke(outline, paint, 1.4);
}

std::string as_svg(std::string_view title, std::span<const Chart> charts, const Legend& legend) {
  constexpr int left = 60;
  constexpr int top = 80;
  constexpr int pitch = Frame::height + 72;
  Svg svg;
  svg.text(left, 24, title, heading);
  int x = left;
  for (const std::string& name : legend.names()) {
    x = svg.key(x, 44, paints.at(legend.style_of(name)), name);
  }
  int count = 0;
  for (const Chart& chart : charts) {
    const Frame frame{left + (count % 2 * (Frame::width + 75)), top + (count / 2 * pitch)};
    draw_axes(svg, chart, frame);
    for (const Series& series : chart.series) {
      draw_series(svg, chart, series, frame, paints.at(legend.style_of(series.name)));
    }
    ++count;
  }
  return svg.finish(top + ((count + 1) / 2 * pitch) - 28, title);
}

std::string as_text(const Chart& chart, const Legend& legend) {
  constexpr int width = 64;
  constexpr int height = 11;
  const auto row_at = [](double place) {
    return static_cast<std::size_t>(std::lround((1 - place) * (height - 1)));
  };
  std::vector<std::string> rows(height, std::string(width, ' '));
  std::string key;
  for (const Series& series : chart.series) {
    const char symbol = symbols[legend.style_of(series.name)];
    key += fmt::format("   {} {}", symbol, series.name);
    for (const Point& point : series.points) {
      const auto column =
          static_cast<std::size_t>(std::lround(chart.x.place_of(point.x) * (width - 1)));
      const std::size_t last = row_at(chart.y.place_of(point.low));
      for (auto row = row_at(chart.y.place_of(point.high)); row <= last; ++row)
        rows[row][column] = symbol;
    }
  }
  std::vector<std::string> labels(height);
  for (const Tick& tick : chart.y.ticks(5)) labels[row_at(tick.place)] = tick.label;
  std::string text = fmt::format("\n{}, by {}{}\n", chart.title, chart.across, key);
  for (std::size_t row = 0; row < rows.size(); ++row) {
    rows[row].erase(rows[row].find_last_not_of(' ') + 1);
    text += fmt::format("{:>7} |{}\n", labels[row], rows[row]);
  }
  return fmt::format("{}{:9}{}\n", text, "", ruler(chart.x, width));
}

}  // namespace

Picture draw_charts(std::string_view title, std::span<const Chart> charts) {
  const Legend legend(charts);
  std::string text = fmt::format("{}\n", title);
  for (const Chart& chart : charts) text += as_text(chart, legend);
  return {as_svg(title, charts, legend), text};
}

}  // namespace shoal::plot
