#pragma once

#include <shoal/error.h>

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "os/fd.h"

// Files that a user names. Failures throw FileError.
namespace shoal::os {

class FileError : public Error {
 public:
  /// For the system call that has just failed while doing `what` to `path`.
  FileError(std::string_view what, std::filesystem::path path, int code);

  [[nodiscard]] int code() const { return code_; }
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
  int code_;
};

/// False if it exists, or if a directory on the way may not be searched.
bool is_missing(const std::filesystem::path& path);

/// Throws if an OutputFile could not be opened there, and leaves no new file behind.
void check_writable(const std::filesystem::path& path);

/// UTF-16 with a byte-order mark is converted to UTF-8. Anything else stays as it is.
std::string read_text(const std::filesystem::path& path);

/// A file to write later. Opening it proves that it can be written, and leaves what it holds.
class OutputFile {
 public:
  explicit OutputFile(std::filesystem::path path);

  void replace(std::string_view text) const;
  void append(std::string_view text) const;
  /// Drops the last `bytes`, and goes on from there.
  void step_back(std::size_t bytes) const;

  /// Keeps other callers of lock() waiting until this is destroyed. Throws TimeoutError after
  /// `patience`.
  void lock(Seconds patience) const;
  /// Up to that many bytes. None if it is a pipe or a device.
  [[nodiscard]] std::string front(std::size_t bytes) const;
  [[nodiscard]] bool ends_with(std::string_view text) const;

 private:
  [[nodiscard]] std::string read(std::int64_t offset, std::size_t bytes) const;
  void cut_at(std::int64_t offset) const;

  std::filesystem::path path_;
  Fd file_;
};

}  // namespace shoal::os
