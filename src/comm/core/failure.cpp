#include "comm/core/failure.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "comm/deadlock/stall.h"
#include "os/fd.h"

namespace shoal::comm {

std::string list_ranks(std::span<const int> ranks) {
  const auto shown = ranks.first(std::min<std::size_t>(ranks.size(), 16));
  const std::size_t more = ranks.size() - shown.size();
  return fmt::format("rank{} {}{}", ranks.size() == 1 ? "" : "s", fmt::join(shown, ", "),
                     more > 0 ? fmt::format(" and {} more", more) : "");
}

std::optional<Failure> Deadline::check(os::Seconds waited, std::string_view where,
                                       std::span<const int> missing, bool may_warn) {
  if (missing.empty()) return std::nullopt;
  if (waited >= timeouts_.timeout) {
    const std::string cycle = suspected_deadlock();
    return Failure{
        FailureKind::timeout, missing.front(),
        fmt::format("{}: timed out after {:g} s waiting for {}.\n{}", where,
                    timeouts_.timeout.count(), list_ranks(missing),
                    cycle.empty()
                        ? "If it is only slow, pass a longer `timeout` to setup() or to the group."
                        : "It seems that " + cycle)};
  }
  if (waited >= timeouts_.warn_after && may_warn && !warned_) {
    warned_ = true;
    os::warn(fmt::format("warning: {}: still waiting for {} after {:g} s; the timeout is {:g} s.",
                         where, list_ranks(missing), timeouts_.warn_after.count(),
                         timeouts_.timeout.count()));
  }
  return std::nullopt;
}

}  // namespace shoal::comm
