#pragma once

#include <string>
#include <vector>

namespace shoal::plot {

struct Tick {
  double place;  ///< From 0 to 1.
  std::string label;
};

struct Axis {
  double low = 0;
  double high = 1;
  bool is_log = false;
  std::string (*label)(double) = nullptr;
  double base = 10;  ///< Of a log axis, whose ticks are its powers.

  /// From 0 at `low` to 1 at `high`.
  [[nodiscard]] double place_of(double value) const;
  /// At round values, and no more than `at_most` plus one.
  [[nodiscard]] std::vector<Tick> ticks(int at_most) const;
};

/// The labels in one line, each at its place among `columns`. Those that would touch are left out.
std::string ruler(const Axis& axis, int columns);

}  // namespace shoal::plot
