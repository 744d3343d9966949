#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "os/file.h"

// Files that shoal writes for a user. Failures throw FileError.
namespace shoal::os {

/// What an output holds, and so what it may replace.
struct FileKind {
  std::string_view name;                      ///< Such as "an SVG picture".
  bool (*matches)(std::string_view opening);  ///< Given a file's first few thousand bytes.
};

/// A file to write later. Opening it proves that it can be written, and leaves what it holds.
///
/// It replaces only an empty file or one of its kind. It does so in place, which keeps links,
/// permissions and open handles, and only once there is room for the new text. A pipe, a device
/// and the file of this process's standard output or error are streams, which it only adds to.
class OutputFile {
 public:
  OutputFile(const std::filesystem::path& path, FileKind kind);

  /// Keeps other writers waiting until this is destroyed. Writing does that too. Throws
  /// TimeoutError if another does not let go.
  void lock();

  void replace(std::string_view text) { replace({&text, 1}); }
  void replace(std::span<const std::string_view> parts);
  /// Writes `text` in place of the last `bytes`.
  void replace_end(std::size_t bytes, std::string_view text);

  /// Up to that many bytes. None if it is a stream.
  [[nodiscard]] std::string front(std::size_t bytes) const { return read(0, bytes); }
  [[nodiscard]] bool ends_with(std::string_view text) const;

 private:
  void open();
  void check_kind() const;
  [[nodiscard]] std::int64_t size() const;
  [[nodiscard]] std::string read(std::int64_t offset, std::size_t bytes) const;
  void reserve(std::int64_t bytes) const;
  void write_from(std::int64_t offset, std::span<const std::string_view> parts) const;

  std::filesystem::path name_;  ///< As the user gave it.
  std::filesystem::path path_;  ///< Holds when the working directory changes.
  FileKind kind_;
  Fd file_;
  bool is_stream_ = false;
  bool is_locked_ = false;
};

/// Throws if an OutputFile could not be opened there, and leaves no new file behind.
void check_writable(const std::filesystem::path& path, FileKind kind);

/// The first of "a.svg", "a-2.svg", "a-3.svg" and so on that nothing is called.
std::filesystem::path unused_name(const std::filesystem::path& wanted);

/// Makes an empty file with such a name, which no other process then gets.
std::filesystem::path create_unused(const std::filesystem::path& wanted);

}  // namespace shoal::os
