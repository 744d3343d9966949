#pragma once

#include <optional>
#include <string_view>

#include "sched/cost_file/cost_format.h"
#include "sched/cost_file/csv.h"

namespace shoal::sched {

/// The dialect that makes the most regular table with a column of numbers out of `text`. Throws
/// std::invalid_argument if two are equally good, as for lines such as "10,3".
Dialect find_dialect(std::string_view text, const CostFormat& format,
                     std::optional<char> separator);

}  // namespace shoal::sched
