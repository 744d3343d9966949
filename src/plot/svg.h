#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace shoal::plot {

/// Told apart with any kind of colour vision.
namespace colour {
inline constexpr std::string_view ink = "#1f2933";
inline constexpr std::string_view faint = "#616e7c";
inline constexpr std::string_view grid = "#e4e7eb";
inline constexpr std::string_view blue = "#1f6fb2";
inline constexpr std::string_view orange = "#e69f00";
inline constexpr std::string_view red = "#c2410c";
inline constexpr std::string_view green = "#009e73";
inline constexpr std::string_view purple = "#b3609a";
}  // namespace colour

enum class Anchor : std::uint8_t { start, middle, end };

struct Font {
  Anchor anchor = Anchor::start;
  std::string_view colour = colour::faint;
  int size = 11;
  bool is_bold = false;
};

inline constexpr Font heading{.colour = colour::ink, .size = 13, .is_bold = true};

/// Any number of shapes that share their paint, which keeps a file small.
class Path {
 public:
  Path& move(double x, double y) { return step('M', x, y); }
  Path& line(double x, double y) { return step('L', x, y); }
  Path& box(int x, int y, int width, int height);
  [[nodiscard]] const std::string& data() const { return data_; }

 private:
  Path& step(char command, double x, double y);

  std::string data_;
};

/// A drawing on white, which stays legible on a dark page.
class Svg {
 public:
  static constexpr int width = 900;

  /// `words` are valid UTF-8. They can never become markup.
  void text(double x, double y, std::string_view words, const Font& font = {});
  void fill(const Path& path, std::string_view paint, double opacity = 1);
  void stroke(const Path& path, std::string_view paint, double thickness = 1,
              bool is_dashed = false);
  /// A swatch and its words, for a legend. Returns where the next can begin.
  int key(int x, int y, std::string_view paint, std::string_view words);

  [[nodiscard]] std::string finish(int height, std::string_view title) const;

 private:
  std::string body_;
};

}  // namespace shoal::plot
