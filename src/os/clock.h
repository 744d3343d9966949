#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <ctime>
#include <limits>
#include <thread>

namespace shoal::os {

using Clock = std::chrono::steady_clock;

/// Floating, so that an infinite timeout needs no special case.
using Seconds = std::chrono::duration<double>;

inline constexpr Seconds forever{std::numeric_limits<double>::infinity()};

/// The seconds of Clock, which all processes of a machine share.
inline double now() { return Seconds(Clock::now().time_since_epoch()).count(); }

inline void sleep_for(Seconds duration) { std::this_thread::sleep_for(duration); }

// ticks() is a counter that is quicker to read than Clock. Its rate is only known roughly, and it
// may jump when a thread moves to another CPU.
#ifdef __x86_64__
inline std::uint64_t ticks() { return __builtin_ia32_rdtsc(); }
inline std::uint64_t ticks_per_microsecond() { return 3000; }
#else
inline std::uint64_t ticks() {
  return static_cast<std::uint64_t>(
      std::chrono::nanoseconds(Clock::now().time_since_epoch()).count());
}
inline std::uint64_t ticks_per_microsecond() { return 1000; }
#endif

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
