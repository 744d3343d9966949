#pragma once

#include <algorithm>
#include <chrono>
#include <ctime>
#include <limits>

namespace shoal::os {

using Clock = std::chrono::steady_clock;

/// Floating, so that an infinite timeout needs no special case.
using Seconds = std::chrono::duration<double>;

inline constexpr Seconds forever{std::numeric_limits<double>::infinity()};

inline std::tm local_time() {
  const std::time_t now = std::time(nullptr);
  std::tm fields{};
  localtime_r(&now, &fields);
  return fields;
}

/// A relative timeout for a system call. Very long ones are cut to a day; callers loop.
inline timespec to_timespec(Seconds duration) {
  const double seconds = std::clamp(duration.count(), 0.0, 86400.0);
  const auto whole = static_cast<std::time_t>(seconds);
  return {whole, static_cast<long>((seconds - static_cast<double>(whole)) * 1e9)};
}

}  // namespace shoal::os
