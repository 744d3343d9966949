#include "plot/axis.h"

#include <algorithm>
#include <cmath>

#include "plot/words.h"

namespace shoal::plot {
namespace {

constexpr double rounding = 1e-9;

double round_step(double at_least) {
  const double power = std::pow(10, std::floor(std::log10(at_least)));
  for (const double factor : {1, 2, 5}) {
    if (factor * power >= at_least * (1 - rounding)) return factor * power;
  }
  return 10 * power;
}

}  // namespace

double Axis::place_of(double value) const {
  if (high <= low) return 0;
  const double place = is_log ? std::log(std::max(value, low) / low) / std::log(high / low)
                              : (value - low) / (high - low);
  return std::clamp(place, 0.0, 1.0);
}

std::vector<Tick> Axis::ticks(int at_most) const {
  const double from = is_log ? std::log(low) / std::log(base) : low;
  const double to = is_log ? std::log(high) / std::log(base) : high;
  const double least = (to - from) / at_most;
  if (!std::isnormal(least) || least < 0) return {{0, label(low)}};
  const double step = is_log ? std::max(std::ceil(least - rounding), 1.0) : round_step(least);
  const double first = std::ceil((from / step) - rounding);
  std::vector<Tick> ticks;
  for (int at = 0; first + at <= (to / step) + rounding; ++at) {
    const double value = is_log ? std::pow(base, (first + at) * step) : (first + at) * step;
    ticks.push_back({place_of(value), label(value)});
  }
  return ticks;
}

std::string ruler(const Axis& axis, int columns) {
  std::string line;
  std::size_t width = 0;
  for (const Tick& tick : axis.ticks(columns / 11)) {
    const auto column = static_cast<std::size_t>(std::lround(tick.place * (columns - 1)));
    if (width > 0 && column <= width) continue;
    line += std::string(column - width, ' ') + tick.label;
    width = column + width_of(tick.label);
  }
  return line;
}

}  // namespace shoal::plot
