#pragma once

#include <shoal/error.h>
#include <shoal/export.h>

#include <exception>
#include <memory>
#include <ranges>
#include <utility>

namespace shoal {

namespace comm {
class Pending;
}

/// A call that runs in the background. Its buffers must stay alive and untouched until it is done,
/// so the destructor waits for it. It prints an error that nobody has seen, and the process then
/// exits with status 1 in place of 0. If an exception is unwinding the stack, the destructor gives
/// the call up instead, and this rank leaves the group.
class SHOAL_API [[nodiscard]] Work {
 public:
  /// Work that is already done.
  Work() noexcept;
  Work(Work&& other) noexcept;
  Work& operator=(Work&& other) noexcept;
  Work(const Work&) = delete;
  Work& operator=(const Work&) = delete;
  ~Work();

  /// Whether wait() would return or throw at once.
  [[nodiscard]] bool done() const;

  /// Waits for the call, and throws its error if it failed. May be called again.
  void wait() const;

 private:
  friend class Group;
  explicit Work(std::unique_ptr<comm::Pending> pending) noexcept;

  std::unique_ptr<comm::Pending> pending_;
  int exceptions_at_start_ = 0;
};

/// Work whose call has a result.
template <class T>
class [[nodiscard]] Future {
 public:
  [[nodiscard]] bool done() const { return work_.done(); }

  /// Waits for the call, and returns its result or throws its error. May be called again.
  T wait() const {  // NOLINT(modernize-use-nodiscard): the sender of a receive is often known.
    work_.wait();
    return *result_;
  }

  /// Drops the result, so that one container can hold sends and receives.
  operator Work() && { return std::move(work_); }

 private:
  friend class Group;
  Future(std::shared_ptr<T> result, Work work)
      : result_(std::move(result)), work_(std::move(work)) {}

  std::shared_ptr<T> result_;
  Work work_;
};

namespace detail {

template <class Call>
void wait_and_keep_error(const Call& call, std::exception_ptr& first) {
  if constexpr (std::ranges::range<Call>) {
    for (const auto& each : call) wait_and_keep_error(each, first);
  } else {
    try {
      static_cast<void>(call.wait());
    } catch (const Error&) {
      if (!first) first = std::current_exception();
    }
  }
}

}  // namespace detail

/// Waits for each Work and Future, and for those in each range. Then throws the first error.
template <class... Calls>
void wait_all(const Calls&... calls) {
  std::exception_ptr first;
  (detail::wait_and_keep_error(calls, first), ...);
  if (first) std::rethrow_exception(first);
}

}  // namespace shoal
