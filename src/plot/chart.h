#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "plot/axis.h"
#include "plot/picture.h"

namespace shoal::plot {

/// One value, or the range of many that are too close to draw.
struct Point {
  double x;
  double low;
  double high;
};

struct Series {
  std::string name;
  std::vector<Point> points{};  ///< From left to right.
};

/// A line across the chart, at some x.
struct Mark {
  double x;
  std::string label;
};

struct Chart {
  std::string title;
  std::string across;  ///< What x is.
  Axis x;
  Axis y;
  std::vector<Series> series{};
  std::vector<Mark> marks{};  ///< Only in the SVG.
};

/// The charts in two columns. Series of the same name look the same.
Picture draw_charts(std::string_view title, std::span<const Chart> charts);

}  // namespace shoal::plot
