#pragma once

#include <string>
#include <string_view>

#include "os/output_file.h"

namespace shoal::plot {

/// The same drawing in two forms.
struct Picture {
  std::string svg;
  std::string text;  ///< For a terminal of 80 columns.
};

/// Whether a file that starts with `opening` holds a picture in that form.
bool is_svg(std::string_view opening);
bool is_text_picture(std::string_view opening);

inline constexpr os::FileKind svg_kind{"an SVG picture", is_svg};
inline constexpr os::FileKind text_kind{"a picture that shoal drew", is_text_picture};

}  // namespace shoal::plot
