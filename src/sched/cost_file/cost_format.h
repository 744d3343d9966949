#pragma once

#include <optional>
#include <string>

namespace shoal::sched {

/// What the user says about a file of costs.
struct CostFormat {
  /// A name in the header, or a number from 1. Without one, the only column that holds numbers.
  std::optional<std::string> column{};
  /// "." or ",". Without one, what the numbers show.
  std::optional<std::string> decimal{};
  /// One character, or `\t` spelt out. Without one, what the lines show.
  std::optional<std::string> separator{};
};

}  // namespace shoal::sched
