#pragma once

#include <shoal/error.h>

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>

#include "os/fd.h"

// Files that a user names. Failures throw FileError.
namespace shoal::os {

class FileError : public Error {
 public:
  /// For the system call that has just failed while doing `what` to `path`.
  FileError(std::string_view what, const std::filesystem::path& path, int code);
  FileError(std::string_view what, std::filesystem::path path, int code, std::string reason);

  [[nodiscard]] int code() const { return code_; }
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] const std::string& reason() const { return reason_; }

 private:
  std::filesystem::path path_;
  int code_;
  std::string reason_;
};

/// False if it exists, or if a directory on the way may not be searched.
bool is_missing(const std::filesystem::path& path);

/// Reads UTF-8, or UTF-16 with a byte-order mark, and returns UTF-8. Throws std::invalid_argument,
/// which starts with `path`, for other bytes, and as soon as there are more than `most_bytes`.
std::string read_text(const std::filesystem::path& path, std::size_t most_bytes);

}  // namespace shoal::os
