#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "sched/costs.h"

namespace shoal::sched {

struct CostFormat {
  /// A name in the header, or a number from 1. Without one, the only column that holds numbers.
  std::optional<std::string> column{};
  /// "." or ",". Without one, what the numbers show.
  std::optional<std::string> decimal{};
};

struct CostFile {
  Costs costs;
  std::string reading;  ///< Such as `column "seconds", with decimal commas`.
};

/// Reads durations: one per line, or a column of a CSV or TSV table. Throws std::invalid_argument,
/// which starts with `name` and the line, for a bad value or where it would have to guess.
CostFile parse_costs(std::string_view name, std::string_view text, const CostFormat& format);

}  // namespace shoal::sched
