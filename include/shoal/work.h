#pragma once

#include <shoal/export.h>

#include <memory>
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

 private:
  friend class Group;
  Future(std::shared_ptr<T> result, Work work)
      : result_(std::move(result)), work_(std::move(work)) {}

  std::shared_ptr<T> result_;
  Work work_;
};

}  // namespace shoal
