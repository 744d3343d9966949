#include "plot/svg.h"

#include <fmt/format.h>

#include <array>
#include <cmath>

#include "plot/words.h"

namespace shoal::plot {
namespace {

// XML has no way to write most control characters.
std::string escaped(std::string_view words) {
  std::string text;
  for (const char each : words) {
    if (each == '&') {
      text += "&amp;";
    } else if (each == '<') {
      text += "&lt;";
    } else if (each == '>') {
      text += "&gt;";
    } else {
      text += static_cast<unsigned char>(each) < ' ' ? ' ' : each;
    }
  }
  return text;
}

double rounded(double coordinate) { return std::round(coordinate * 10) / 10; }

}  // namespace

Path& Path::step(char command, double x, double y) {
  data_ += fmt::format("{}{:g} {:g}", command, rounded(x), rounded(y));
  return *this;
}

Path& Path::box(int x, int y, int width, int height) {
  if (width > 0 && height > 0) data_ += fmt::format("M{} {}h{}v{}H{}z", x, y, width, height, x);
  return *this;
}

void Svg::text(double x, double y, std::string_view words, const Font& font) {
  constexpr std::array anchors{"", R"( text-anchor="middle")", R"( text-anchor="end")"};
  body_ += fmt::format("<text x=\"{:g}\" y=\"{:g}\" fill=\"{}\" font-size=\"{}\"{}{}>{}</text>\n",
                       rounded(x), rounded(y), font.colour, font.size,
                       anchors.at(static_cast<std::size_t>(font.anchor)),
                       font.is_bold ? R"( font-weight="bold")" : "", escaped(words));
}

void Svg::fill(const Path& path, std::string_view paint, double opacity) {
  if (path.data().empty()) return;
  body_ +=
      fmt::format("<path fill=\"{}\" opacity=\"{:g}\" d=\"{}\"/>\n", paint, opacity, path.data());
}

void Svg::stroke(const Path& path, std::string_view paint, double thickness, bool is_dashed) {
  if (path.data().empty()) return;
  body_ += fmt::format(
      "<path fill=\"none\" stroke=\"{}\" stroke-width=\"{:g}\" stroke-linejoin=\"round\"{} "
      "d=\"{}\"/>\n",
      paint, thickness, is_dashed ? R"( stroke-dasharray="4 3")" : "", path.data());
}

int Svg::key(int x, int y, std::string_view paint, std::string_view words) {
  fill(Path().box(x, y - 10, 12, 12), paint);
  text(x + 17, y, words);
  return x + 36 + (6 * static_cast<int>(width_of(words)));
}

std::string Svg::finish(int height, std::string_view title) const {
  return fmt::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" width="{0}" height="{1}" viewBox="0 0 {0} {1}" )"
      R"(font-family="Helvetica,Arial,sans-serif" role="img">)"
      "\n<title>{2}</title>\n<rect width=\"{0}\" height=\"{1}\" fill=\"#fff\"/>\n{3}</svg>\n",
      width, height, escaped(title), body_);
}

}  // namespace shoal::plot
