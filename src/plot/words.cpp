#include "plot/words.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

namespace shoal::plot {

std::string count(std::uint64_t value) {
  if (value < 1000) return std::to_string(value);
  return fmt::format("{},{:03}", count(value / 1000), value % 1000);
}

std::string number(double value) {
  if (value < 1000 || value > 1e15) return fmt::format("{:.4g}", value);
  return count(static_cast<std::uint64_t>(std::round(value)));
}

std::string count_of(std::uint64_t value, std::string_view noun) {
  return fmt::format("{} {}{}", count(value), noun, value == 1 ? "" : "s");
}

std::string percent(double share) {
  if (std::abs(share - 1) < 1e-9) return "100%";
  const double tenths = std::round(share * 1000);
  return fmt::format("{:.1f}%", (share < 1 ? std::min(tenths, 999.0) : tenths) / 10);
}

std::string duration(double seconds) {
  if (seconds == 0 || seconds >= 0.9995) return number(seconds) + " s";
  for (const auto& [unit, scale] : {std::pair{"ms", 1e3}, {"µs", 1e6}}) {
    if (seconds * scale >= 0.9995) return fmt::format("{:.3g} {}", seconds * scale, unit);
  }
  return fmt::format("{:.3g} ns", seconds * 1e9);
}

std::string short_number(double value) {
  for (const auto& [suffix, scale] : {std::pair{"T", 1e12}, {"G", 1e9}, {"M", 1e6}, {"k", 1e3}}) {
    if (value >= scale) return fmt::format("{:.4g}{}", value / scale, suffix);
  }
  return fmt::format("{:.4g}", value);
}

std::size_t width_of(std::string_view text) {
  const auto starts_character = [](unsigned char byte) { return (byte & 0xc0U) != 0x80U; };
  return static_cast<std::size_t>(std::ranges::count_if(text, starts_character));
}

std::string table(std::span<const Cells> rows) {
  std::vector<std::size_t> widths;
  for (const Cells& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t at = 0; at < row.size(); ++at) {
      widths[at] = std::max(widths[at], width_of(row[at]));
    }
  }
  std::string text;
  for (const Cells& row : rows) {
    text += fmt::format("{:<{}}", row[0], widths[0]);
    for (std::size_t at = 1; at < row.size(); ++at) {
      text += fmt::format("  {:>{}}", row[at], widths[at]);
    }
    text += '\n';
  }
  return text;
}

}  // namespace shoal::plot
