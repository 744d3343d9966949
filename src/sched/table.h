#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

// Splits the text of a CSV or TSV file.
namespace shoal::sched {

struct Row {
  std::size_t line = 0;  ///< From 1.
  /// Without quotes or the space around them. The last one is not empty, unless the line is `""`,
  /// which is how a table of one column writes a missing value.
  std::vector<std::string> cells;
};

/// Gives `visit` each row that is neither blank nor a comment, which starts with "# ". A
/// `separator` of '\n' leaves lines whole. Throws std::invalid_argument for a quote that stays
/// open.
void for_each_row(std::string_view text, char separator,
                  const std::function<void(const Row&)>& visit);

}  // namespace shoal::sched
