#include "os/file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <iconv.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <system_error>

#include "os/wait.h"

namespace shoal::os {
namespace {

std::string from_utf16(std::string bytes, const std::filesystem::path& path) {
  std::string text(2 * bytes.size(), '\0');
  char* in = bytes.data();
  char* out = text.data();
  std::size_t unread = bytes.size();
  std::size_t room = text.size();
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<std::intptr_t>(converter) == -1) throw FileError("decode", path, errno);
  iconv(converter, &in, &unread, &out, &room);
  iconv_close(converter);
  if (unread > 0) throw FileError("decode", path, EILSEQ);
  text.resize(text.size() - room);
  return text;
}

// As a reader of its own pipe, it would wait for ever once the real reader had gone.
int open_to_write(const std::filesystem::path& path) {
  std::error_code ignored;
  const int access = std::filesystem::is_other(path, ignored) ? O_WRONLY : O_RDWR;
  return open(path.c_str(), access | O_CREAT | O_CLOEXEC, 0666);
}

}  // namespace

FileError::FileError(std::string_view what, std::filesystem::path path, int code)
    : Error(fmt::format("cannot {} {}: {}", what, path.string(),
                        std::generic_category().message(code))),
      path_(std::move(path)),
      code_(code) {}

bool is_missing(const std::filesystem::path& path) {
  return access(path.c_str(), F_OK) != 0 && errno != EACCES;
}

void check_writable(const std::filesystem::path& path) {
  std::error_code ignored;
  if (std::filesystem::is_other(path, ignored)) return;  // A pipe's reader would see its end.
  const bool is_new = !std::filesystem::exists(std::filesystem::symlink_status(path, ignored));
  const OutputFile trial(path);
  if (is_new) unlink(path.c_str());
}

std::string read_text(const std::filesystem::path& path) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) throw FileError("read", path, errno);
  std::string bytes;
  std::array<char, std::size_t{64} << 10U> block;
  while (const ssize_t length = read(file.get(), block.data(), block.size())) {
    if (length < 0 && errno != EINTR) throw FileError("read", path, errno);
    if (length > 0) bytes.append(block.data(), static_cast<std::size_t>(length));
    check_interrupts();
  }
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff"))
    return from_utf16(bytes, path);
  return bytes.erase(0, bytes.starts_with("\ufeff") ? 3 : 0);
}

OutputFile::OutputFile(std::filesystem::path path)
    : path_(std::move(path)), file_(open_to_write(path_)) {
  if (!file_) throw FileError("write", path_, errno);
  fcntl(file_.get(), F_SETFL, O_NONBLOCK);  // So that Ctrl-C ends the wait for a pipe's reader.
}

void OutputFile::cut_at(std::int64_t offset) const {
  lseek(file_.get(), offset, SEEK_SET);
  // A pipe or a device has nothing to cut.
  if (ftruncate(file_.get(), offset) != 0 && errno != EINVAL)
    throw FileError("write", path_, errno);
}

void OutputFile::replace(std::string_view text) const {
  cut_at(0);
  append(text);
}

void OutputFile::append(std::string_view text) const {
  if (!write_all(file_.get(), text, check_interrupts)) throw FileError("write", path_, errno);
}

void OutputFile::step_back(std::size_t bytes) const {
  cut_at(lseek(file_.get(), -static_cast<off_t>(bytes), SEEK_END));
}

// This kind of lock belongs to the process, so a forked child does not keep it. A file system
// without locks leaves nothing to do but go on.
void OutputFile::lock(Seconds patience) const {
  struct flock whole{};
  whole.l_type = F_WRLCK;
  Checks checks;
  while (fcntl(file_.get(), F_SETLK, &whole) != 0 && (errno == EAGAIN || errno == EACCES)) {
    if (checks.due() > patience) {
      throw TimeoutError(fmt::format("another process has kept {} locked for {:g} s.",
                                     path_.string(), patience.count()));
    }
    sleep_for(Seconds(0.005));
  }
}

std::string OutputFile::read(std::int64_t offset, std::size_t bytes) const {
  std::string text(bytes, '\0');
  const ssize_t length = pread(file_.get(), text.data(), bytes, offset);
  text.resize(length > 0 ? static_cast<std::size_t>(length) : 0);
  return text;
}

std::string OutputFile::front(std::size_t bytes) const { return read(0, bytes); }

bool OutputFile::ends_with(std::string_view text) const {
  return read(lseek(file_.get(), -std::ssize(text), SEEK_END), text.size()) == text;
}

}  // namespace shoal::os
