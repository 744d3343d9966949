#include "os/file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <iconv.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <new>
#include <stdexcept>
#include <system_error>

#include "os/limits.h"
#include "os/text.h"
#include "os/wait.h"

namespace shoal::os {
namespace {

std::string read_bytes(const std::filesystem::path& path, std::size_t most_bytes) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status{};
  if (!file || fstat(file.get(), &status) != 0) throw FileError("read", path, errno);
  const auto check = [&](std::size_t size) {
    if (size <= most_bytes) return;
    throw std::invalid_argument(fmt::format("{}: it is longer than the limit of {}.", path.string(),
                                            format_bytes(static_cast<double>(most_bytes))));
  };
  check(static_cast<std::size_t>(status.st_size));
  std::array<char, std::size_t{64} << 10U> block;
  std::string bytes;
  // A pipe's text then doubles its way to the limit exactly.
  bytes.reserve(std::max(static_cast<std::size_t>(status.st_size), block.size()));
  while (const ssize_t length = read(file.get(), block.data(), block.size())) {
    if (length < 0 && errno != EINTR) throw FileError("read", path, errno);
    const auto more = static_cast<std::size_t>(std::max<ssize_t>(length, 0));
    check(bytes.size() + more);
    bytes.append(block.data(), more);
    check_interrupts();
  }
  return bytes;
}

std::string decode(std::string bytes, const std::filesystem::path& path) {
  const bool is_wide = bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff");
  const char* encoding = is_wide ? "UTF-16" : "UTF-8";
  std::string text(bytes.size() + (is_wide ? bytes.size() / 2 : 0), '\0');
  char* in = bytes.data();
  char* out = text.data();
  std::size_t unread = bytes.size();
  std::size_t room = text.size();
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<std::intptr_t>(converter) == -1) throw FileError("decode", path, errno);
  iconv(converter, &in, &unread, &out, &room);
  iconv_close(converter);
  text.resize(text.size() - room);
  if (unread == 0) return text;
  throw std::invalid_argument(
      fmt::format("{}: line {}: it cannot be decoded as {}. Save the file as CSV in UTF-8.",
                  path.string(), std::ranges::count(text, '\n') + 1, encoding));
}

}  // namespace

FileError::FileError(std::string_view what, const std::filesystem::path& path, int code)
    : FileError(what, path, code, std::generic_category().message(code)) {}

FileError::FileError(std::string_view what, std::filesystem::path path, int code,
                     std::string reason)
    : Error(fmt::format("cannot {} {}: {}", what, path.string(), reason)),
      path_(std::move(path)),
      code_(code),
      reason_(std::move(reason)) {}

bool is_missing(const std::filesystem::path& path) {
  return access(path.c_str(), F_OK) != 0 && errno != EACCES;
}

std::string read_text(const std::filesystem::path& path, std::size_t most_bytes) {
  try {
    std::string text = decode(read_bytes(path, most_bytes), path);
    if (text.starts_with("\ufeff")) text.erase(0, 3);
    return text;
  } catch (const std::bad_alloc&) {
    throw MemoryError(fmt::format(
        "{}: memory ran out before its end or the limit of {} was reached ({}).", path.string(),
        format_bytes(static_cast<double>(most_bytes)), describe_limit(Resource::address_space)));
  }
}

}  // namespace shoal::os
