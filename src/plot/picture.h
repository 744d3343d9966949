#pragma once

#include <string>

namespace shoal::plot {

/// The same drawing in two forms.
struct Picture {
  std::string svg;
  std::string text;  ///< For a terminal of 80 columns.
};

}  // namespace shoal::plot
