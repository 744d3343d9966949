#pragma once

#include <atomic>

#include "trace/buffer.h"

// Where this process's events go: to every Subscription that it has, if any.
namespace shoal::trace {

namespace detail {
inline std::atomic<bool> is_on{false};
}

/// All that tracing costs while it is off.
inline bool is_on() { return detail::is_on.load(std::memory_order_relaxed); }

void record(const Event& event) noexcept;
/// For something that goes on. It counts only if this process is killed before that has ended.
void record_unfinished(const Event& event) noexcept;

/// Records into a ring for as long as it lives, but not in forked children.
class Subscription {
 public:
  explicit Subscription(Ring ring, std::optional<Ring> for_unfinished = {});
  Subscription(const Subscription&) = delete;
  Subscription& operator=(const Subscription&) = delete;
  ~Subscription();

 private:
  friend void record(const Event& event) noexcept;
  friend void record_unfinished(const Event& event) noexcept;

  Ring ring_;
  std::optional<Ring> for_unfinished_;
  std::uint32_t generation_;
};

/// With this variable, `shoal run --trace` gives its Buffer's address to all its descendants.
inline constexpr std::string_view address_variable = "SHOAL_TRACE_BUFFER";

/// Subscribes to that buffer, if there is one and this process has not tried yet. It only warns if
/// that fails.
void follow_launcher();

}  // namespace shoal::trace
