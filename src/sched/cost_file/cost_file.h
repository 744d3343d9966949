#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "sched/cost_file/cost_format.h"
#include "sched/costs.h"

namespace shoal::sched {

inline constexpr std::size_t most_file_bytes = std::size_t{256} << 20U;

struct CostFile {
  Costs costs;
  std::string reading;  ///< Such as `column "seconds", with decimal commas`.
};

/// Reads durations: one per line, or a column of a CSV or TSV table. Throws std::invalid_argument,
/// which starts with `name` and the line, for a bad value or where it would have to guess.
CostFile parse_costs(std::string_view name, std::string_view text, const CostFormat& format);

}  // namespace shoal::sched
