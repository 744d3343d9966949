#pragma once

#include <shoal/export.h>

#include <cstddef>
#include <stdexcept>
#include <string>

namespace shoal {

/// The base of shoal's errors. A bad argument is a std::invalid_argument instead: it is thrown
/// before anything is sent, and leaves the group usable.
class SHOAL_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Ranks made different calls. Breaks the group.
class SHOAL_API MismatchError : public Error {
 public:
  using Error::Error;
};

/// A rank died, left or gave up while others needed it. Breaks the group.
class SHOAL_API PeerError : public Error {
 public:
  PeerError(const std::string& message, int rank) : Error(message), rank_(rank) {}

  /// The lost rank, within the group whose call threw.
  [[nodiscard]] int rank() const noexcept { return rank_; }

 private:
  int rank_;
};

/// A wait passed its deadline. Breaks the group.
class SHOAL_API TimeoutError : public Error {
 public:
  using Error::Error;
};

/// An item of a pool failed in its worker, or took the worker with it. The pool goes on.
class SHOAL_API WorkerError : public Error {
 public:
  WorkerError(const std::string& message, std::size_t index) : Error(message), index_(index) {}

  /// The item's position in the input.
  [[nodiscard]] std::size_t index() const noexcept { return index_; }

 private:
  std::size_t index_;
};

/// Shared memory was refused. From Group::empty and Group::share it comes on every member, and
/// leaves the group usable.
class SHOAL_API MemoryError : public Error {
 public:
  using Error::Error;
};

}  // namespace shoal
