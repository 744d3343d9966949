#include "os/output_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <optional>
#include <system_error>
#include <utility>

#include "os/limits.h"
#include "os/signals.h"
#include "os/wait.h"

namespace shoal::os {
namespace {

std::optional<int> standard_stream_into(const struct stat& file) {
  for (const int fd : {STDOUT_FILENO, STDERR_FILENO}) {
    struct stat stream{};
    if (fstat(fd, &stream) == 0 && stream.st_dev == file.st_dev && stream.st_ino == file.st_ino)
      return fd;
  }
  return std::nullopt;
}

bool is_taken(const std::filesystem::path& path) {
  struct stat ignored{};
  return lstat(path.c_str(), &ignored) == 0;
}

}  // namespace

OutputFile::OutputFile(const std::filesystem::path& path, FileKind kind)
    : name_(path), path_(path.empty() ? path : std::filesystem::absolute(path)), kind_(kind) {
  open();
  check_kind();
}

void OutputFile::open() {
  struct stat status{};
  const bool exists = stat(path_.c_str(), &status) == 0;
  const bool is_special = exists && !S_ISREG(status.st_mode);
  const auto stream = exists && !is_special ? standard_stream_into(status) : std::nullopt;
  is_stream_ = is_special || stream;
  // As a reader of its own pipe, it would wait for ever once the real reader had gone.
  const int flags = (is_special ? O_WRONLY : O_RDWR) | O_CREAT | O_CLOEXEC;
  Fd file(stream ? fcntl(*stream, F_DUPFD_CLOEXEC, 0) : ::open(path_.c_str(), flags, 0666));
  if (!file) throw FileError("write", name_, errno);
  // So that Ctrl-C ends the wait for a pipe's reader.
  if (is_special) fcntl(file.get(), F_SETFL, O_NONBLOCK);
  file_ = std::move(file);
}

void OutputFile::check_kind() const {
  // A writer that has just made room has not filled it yet, but then it holds the lock.
  struct flock holder{};
  holder.l_type = F_RDLCK;
  const auto is_foreign = [&] {
    const std::string opening = front(8192);
    return !opening.empty() && !kind_.matches(opening);
  };
  if (!is_foreign()) return;
  if (fcntl(file_.get(), F_GETLK, &holder) == 0 && holder.l_type != F_UNLCK) return;
  if (!is_foreign()) return;
  throw FileError("write", name_, EEXIST,
                  fmt::format("it exists and is not {}, so it is left as it is", kind_.name));
}

// This kind of lock belongs to the process, so a forked child does not keep it. A file system
// without locks leaves nothing to do but go on.
void OutputFile::lock() {
  constexpr Seconds timeout{300};
  if (is_locked_) return;
  if (!is_stream_) open();  // The program may have removed the file since, or made another.
  struct flock whole{};
  whole.l_type = F_WRLCK;
  Checks checks;
  while (fcntl(file_.get(), F_SETLK, &whole) != 0 && (errno == EAGAIN || errno == EACCES)) {
    if (checks.due() > timeout) {
      throw TimeoutError(fmt::format("another process has kept {} locked for {:g} s.",
                                     name_.string(), timeout.count()));
    }
    sleep_for(Seconds(0.005));
  }
  check_kind();
  is_locked_ = true;
}

void OutputFile::replace(std::span<const std::string_view> parts) {
  lock();
  if (!is_stream_) return write_from(0, parts);
  for (const std::string_view part : parts) {
    if (!write_all(file_.get(), part, check_interrupts)) throw FileError("write", name_, errno);
  }
}

void OutputFile::replace_end(std::size_t bytes, std::string_view text) {
  lock();
  write_from(size() - static_cast<std::int64_t>(bytes), {&text, 1});
}

void OutputFile::reserve(std::int64_t bytes) const {
  if (std::cmp_greater(bytes, limit_on(Resource::file_size).soft.value_or(UINT64_MAX)))
    throw FileError("write", name_, EFBIG);
  const std::int64_t before = size();
  const int code = bytes > before ? posix_fallocate(file_.get(), before, bytes - before) : 0;
  if (code != ENOSPC && code != EDQUOT && code != EFBIG) return;
  std::ignore = ftruncate(file_.get(), before);
  throw FileError("write", name_, code);
}

void OutputFile::write_from(std::int64_t offset, std::span<const std::string_view> parts) const {
  std::int64_t end = offset;
  for (const std::string_view part : parts) end += std::ssize(part);
  const AllSignalsBlocked until_it_is_whole;
  reserve(end);
  lseek(file_.get(), offset, SEEK_SET);
  for (const std::string_view part : parts) {
    if (!write_all(file_.get(), part)) throw FileError("write", name_, errno);
  }
  if (ftruncate(file_.get(), end) != 0) throw FileError("write", name_, errno);
}

std::int64_t OutputFile::size() const { return is_stream_ ? 0 : lseek(file_.get(), 0, SEEK_END); }

std::string OutputFile::read(std::int64_t offset, std::size_t bytes) const {
  if (is_stream_) return "";
  std::string text(bytes, '\0');
  const ssize_t length = pread(file_.get(), text.data(), bytes, offset);
  text.resize(length > 0 ? static_cast<std::size_t>(length) : 0);
  return text;
}

bool OutputFile::ends_with(std::string_view text) const {
  return read(size() - std::ssize(text), text.size()) == text;
}

void check_writable(const std::filesystem::path& path, FileKind kind) {
  std::error_code ignored;
  if (std::filesystem::is_other(path, ignored)) return;  // A pipe's reader would see its end.
  const bool is_new = is_missing(path);
  const OutputFile trial(path, kind);
  if (is_new && trial.front(1).empty()) unlink(std::filesystem::canonical(path, ignored).c_str());
}

std::filesystem::path unused_name(const std::filesystem::path& wanted) {
  std::filesystem::path name = wanted;
  for (int number = 2; is_taken(name); ++number) {
    name.replace_filename(
        fmt::format("{}-{}{}", wanted.stem().string(), number, wanted.extension().string()));
  }
  return name;
}

std::filesystem::path create_unused(const std::filesystem::path& wanted) {
  for (;;) {
    std::filesystem::path name = unused_name(wanted);
    if (Fd(open(name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666))) return name;
    if (errno != EEXIST) throw FileError("write", name, errno);
  }
}

}  // namespace shoal::os
