#pragma once

#include <optional>
#include <string_view>

namespace shoal::sched {

/// The finite value of `text`, where `decimal` is a point or a comma. The other of the two, a
/// no-break space or an apostrophe may set thousands apart.
std::optional<double> parse_numeral(std::string_view text, char decimal);

}  // namespace shoal::sched
