#include "os/fd.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <shoal/error.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>

#include "os/limits.h"

namespace shoal::os {
namespace {

std::string limits_behind(int code) {
  if (code == EMFILE) return fmt::format(" ({})", describe_limit(Resource::open_files));
  if (code != EAGAIN && code != ENOMEM) return "";
  return fmt::format(" ({}, and {})", describe_limit(Resource::processes),
                     describe_limit(Resource::address_space));
}

}  // namespace

void throw_errno(std::string_view what) { throw_errno(what, errno); }

void throw_errno(std::string_view what, int code) {
  throw Error(fmt::format("cannot {}: {}{}", what, std::generic_category().message(code),
                          limits_behind(code)));
}

Fd::~Fd() {
  if (fd_ >= 0) close(fd_);
}

Fd checked_fd(long result, std::string_view what) {
  if (result < 0) throw_errno(what);
  return Fd(static_cast<int>(result));
}

Fd duplicate(const Fd& fd) {
  return checked_fd(fcntl(fd.get(), F_DUPFD_CLOEXEC, 0), "copy a descriptor");
}

Fd adopt(int fd) {
  if (fcntl(fd, F_SETFD, FD_CLOEXEC) != 0) throw_errno("take over a descriptor");
  return Fd(fd);
}

Pipe make_pipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw_errno("make a pipe");
  return {Fd(ends[0]), Fd(ends[1])};
}

std::string read_some(int fd) {
  std::array<char, std::size_t{16} * 1024> block;
  for (;;) {
    const ssize_t length = read(fd, block.data(), block.size());
    if (length >= 0) return {block.data(), static_cast<std::size_t>(length)};
    if (errno != EINTR) return {};
  }
}

std::vector<std::size_t> readable(std::span<const int> fds, Seconds timeout) {
  // Even skipped entries would count against the limit on open files.
  std::vector<pollfd> polled;
  for (const int fd : fds) {
    if (fd >= 0) polled.push_back({.fd = fd, .events = POLLIN, .revents = 0});
  }
  const timespec limit = to_timespec(timeout);
  if (ppoll(polled.data(), polled.size(), &limit, nullptr) < 0 && errno != EINTR) {
    throw_errno("wait for descriptors");
  }
  std::vector<std::size_t> ready;
  for (std::size_t position = 0, next = 0; position < fds.size(); ++position) {
    if (fds[position] >= 0 && polled[next++].revents != 0) ready.push_back(position);
  }
  return ready;
}

bool write_all(int fd, std::string_view text, void (*between)()) {
  while (!text.empty()) {
    const ssize_t written = write(fd, text.data(), text.size());
    if (written >= 0) {
      text.remove_prefix(static_cast<std::size_t>(written));
    } else if (errno == EAGAIN) {
      pollfd room{.fd = fd, .events = POLLOUT, .revents = 0};
      poll(&room, 1, between != nullptr ? 25 : -1);
      if (between != nullptr) between();
    } else if (errno != EINTR) {
      return false;
    }
  }
  return true;
}

std::optional<std::string> read_file(const std::filesystem::path& path) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return std::nullopt;
  std::string text;
  for (std::string more; !(more = read_some(file.get())).empty();) text += more;
  return text;
}

void warn(std::string_view message) {
  write_all(STDERR_FILENO, fmt::format("shoal: {}\n", message));
}

}  // namespace shoal::os
