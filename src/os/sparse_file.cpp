#include "os/sparse_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <shoal/error.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

namespace shoal::os {
namespace {

struct flock lock_on(std::uint64_t offset, short type) {
  struct flock lock{};
  lock.l_type = type;
  lock.l_whence = SEEK_SET;
  lock.l_start = static_cast<off_t>(offset);
  lock.l_len = 1;
  return lock;
}

// A lock of an open file description lasts as long as that does, and a mapping keeps it alive.
std::optional<Mapping> map_with_lock(const Fd& file, std::uint64_t offset, std::size_t bytes) {
  const Fd own(open(fmt::format("/proc/self/fd/{}", file.get()).c_str(), O_RDONLY | O_CLOEXEC));
  struct flock lock = lock_on(offset, F_RDLCK);
  if (!own || fcntl(own.get(), F_OFD_SETLK, &lock) != 0) return std::nullopt;
  try {
    return Mapping(own, bytes, Sharing::copy_on_write, offset);
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

void read_from_memory_file(const Fd& file, std::uint64_t offset, std::span<std::byte> bytes) {
  for (std::size_t done = 0; done < bytes.size();) {
    const ssize_t length = pread(file.get(), bytes.data() + done, bytes.size() - done,
                                 static_cast<off_t>(offset + done));
    if (length == 0) throw Error("shared memory ended before its data did");
    if (length > 0) {
      done += static_cast<std::size_t>(length);
    } else if (errno != EINTR) {
      throw_errno("read shared memory");
    }
  }
}

void punch_hole(const Fd& file, std::uint64_t offset, std::uint64_t bytes) {
  fallocate(file.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(offset),
            static_cast<off_t>(bytes));
}

std::optional<Mapping> map_pinned(const Fd& file, std::uint64_t offset, std::size_t bytes) {
  auto mapping = map_with_lock(file, offset, bytes);
  // A sandbox that imitates Linux may drop the lock with the descriptor.
  if (mapping && !is_pinned(file, offset)) mapping.reset();
  return mapping;
}

bool is_pinned(const Fd& file, std::uint64_t offset) {
  struct flock lock = lock_on(offset, F_WRLCK);
  return fcntl(file.get(), F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

Fd open_file_of(int pid, int fd) {
  return Fd(open(fmt::format("/proc/{}/fd/{}", pid, fd).c_str(), O_RDWR | O_CLOEXEC));
}

std::uint64_t inode_of(const Fd& file) {
  struct stat status{};
  if (fstat(file.get(), &status) != 0) throw_errno("look at shared memory");
  return status.st_ino;
}

}  // namespace shoal::os
