#include "plot/picture.h"

#include <algorithm>

namespace shoal::plot {
namespace {

std::string_view after(std::string_view text, std::string_view mark) {
  const std::size_t at = text.find(mark);
  return at == std::string_view::npos ? "" : text.substr(at + mark.size());
}

}  // namespace

// Declarations and comments may come before the root element.
bool is_svg(std::string_view opening) {
  if (opening.starts_with("\ufeff")) opening.remove_prefix(3);
  for (;;) {
    opening.remove_prefix(std::min(opening.find_first_not_of(" \t\r\n"), opening.size()));
    if (!opening.starts_with("<?") && !opening.starts_with("<!")) break;
    opening = after(opening, opening.starts_with("<!--") ? "-->" : ">");
  }
  return opening.starts_with("<svg");
}

// The first lines of curves() and of timeline().
bool is_text_picture(std::string_view opening) {
  const std::string_view rest = after(opening, "\n");
  return opening.starts_with("Equal items on ") ||
         (rest.starts_with("makespan ") && rest.find(", ADE ") < rest.find('\n'));
}

}  // namespace shoal::plot
