#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "os/clock.h"

namespace shoal::os {

/// Throws shoal::Error for the system call that has just failed while doing `what`.
[[noreturn]] void throw_errno(std::string_view what);
[[noreturn]] void throw_errno(std::string_view what, int code);

/// Owns a file descriptor.
class Fd {
 public:
  Fd() = default;
  explicit Fd(int fd) : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Fd& operator=(Fd other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  Fd(const Fd&) = delete;
  ~Fd();

  [[nodiscard]] int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

/// Takes the result of a system call that returns a descriptor, or throws its error.
Fd checked_fd(long result, std::string_view what);

Fd duplicate(const Fd& fd);

/// Takes over a descriptor that was passed across an exec, and keeps it from the next one.
Fd adopt(int fd);

struct Pipe {
  Fd read_end;
  Fd write_end;
};

Pipe make_pipe();

/// Waits for data and returns what is there. Empty once the other end has closed.
std::string read_some(int fd);

/// The positions in `fds` of those that can be read or have closed, waiting up to `timeout` for
/// the first. Negative ones are skipped. A signal ends the wait early.
std::vector<std::size_t> readable(std::span<const int> fds, Seconds timeout);

/// Writes all of `text`. Returns false, with errno set, if the descriptor takes no more. While
/// one that does not block is full, it calls `between` now and then, which may throw.
bool write_all(int fd, std::string_view text, void (*between)() = nullptr);

/// The whole of a small file, or nothing if it cannot be opened.
std::optional<std::string> read_file(const std::filesystem::path& path);

/// Prints "shoal: `message`" as one line on standard error.
void warn(std::string_view message);

}  // namespace shoal::os
