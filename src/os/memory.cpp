#include "os/memory.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <malloc.h>
#include <shoal/error.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <limits>

#include "os/cgroup.h"
#include "os/limits.h"
#include "os/rounding.h"
#include "os/text.h"

namespace shoal::os {
namespace {

constexpr const char* ran_out = "memory ran out while a shared array was filled.";

}  // namespace

std::uint64_t available_memory() {
  constexpr auto unlimited = std::numeric_limits<std::uint64_t>::max();
  const auto kibibytes = integer_after(read_file("/proc/meminfo").value_or(""), "MemAvailable:");
  return std::min(kibibytes ? static_cast<std::uint64_t>(*kibibytes) * 1024 : unlimited,
                  cgroup_memory_room().value_or(unlimited));
}

std::size_t page_size() { return static_cast<std::size_t>(sysconf(_SC_PAGESIZE)); }

void check_file_size(std::uint64_t bytes) {
  if (bytes > limit_on(Resource::file_size).soft.value_or(bytes)) {
    throw MemoryError(fmt::format("{} of shared memory is needed, but {}.",
                                  format_bytes(static_cast<double>(bytes)),
                                  describe_limit(Resource::file_size)));
  }
}

void check_room(double bytes) {
  const auto available = static_cast<double>(available_memory());
  if (bytes <= available) return;
  throw MemoryError(fmt::format("{} of shared memory is needed, but only {} is available.",
                                format_bytes(bytes), format_bytes(available)));
}

Fd create_sparse_file(const char* label, std::size_t bytes) {
  check_file_size(bytes);
  Fd file = checked_fd(memfd_create(label, MFD_CLOEXEC | MFD_ALLOW_SEALING), "make shared memory");
  if (ftruncate(file.get(), static_cast<off_t>(bytes)) != 0) throw_errno("size shared memory");
  return file;
}

Fd create_memory_file(const char* label, std::size_t bytes) {
  Fd file = create_sparse_file(label, bytes);
  if (fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) != 0) {
    throw_errno("size shared memory");
  }
  return file;
}

void write_to_memory_file(const Fd& file, std::size_t offset, std::span<const std::byte> bytes) {
  for (std::size_t done = 0; done < bytes.size();) {
    const ssize_t written = pwrite(file.get(), bytes.data() + done, bytes.size() - done,
                                   static_cast<off_t>(offset + done));
    if (written >= 0) {
      done += static_cast<std::size_t>(written);
    } else if (errno == ENOMEM || errno == ENOSPC) {
      throw MemoryError(ran_out);
    } else if (errno != EINTR) {
      throw_errno("fill shared memory");
    }
  }
}

Mapping::Mapping(const Fd& file, std::size_t bytes, Sharing sharing, std::uint64_t offset)
    : bytes_(bytes) {
  const int flags = MAP_NORESERVE | (file ? 0 : MAP_ANONYMOUS) |
                    (sharing == Sharing::copy_on_write ? MAP_PRIVATE : MAP_SHARED);
  void* address =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, file.get(), static_cast<off_t>(offset));
  if (address == MAP_FAILED) {
    if (errno != ENOMEM) throw_errno("map shared memory");
    throw MemoryError(fmt::format(
        "cannot map {} of shared memory: {}, and vm.max_map_count limits the number of mappings.",
        format_bytes(static_cast<double>(bytes)), describe_limit(Resource::address_space)));
  }
  data_ = static_cast<std::byte*>(address);
  if (sharing == Sharing::internal) {
    madvise(data_, bytes, MADV_DONTFORK);
    madvise(data_, bytes, MADV_DONTDUMP);
  }
}

Mapping::~Mapping() {
  if (data_ != nullptr) munmap(data_, bytes_);
}

void Mapping::replace_with(const Fd& file) const {
  if (mmap(data_, bytes_, PROT_READ | PROT_WRITE, MAP_NORESERVE | MAP_SHARED | MAP_FIXED,
           file.get(), 0) == MAP_FAILED) {
    throw_errno("map shared memory");
  }
}

void Mapping::make_private(std::span<std::byte> part) const {
  constexpr std::size_t step = std::size_t{16} << 20U;
  const std::size_t page = page_size();
  const auto first = static_cast<std::size_t>(part.data() - data_);
  const std::size_t last = first + part.size();
  for (std::size_t at = first / page * page; at < last; at += step) {
    const std::size_t end = std::min(at + step, round_up(last, page));
    Mapping copy(end - at);
    std::memcpy(copy.data_, data_ + at, end - at);
    const std::size_t freed = std::max(at, round_up(first, page));
    const std::size_t freed_end = std::min(end, last / page * page);
    if (freed < freed_end) madvise(data_ + freed, freed_end - freed, MADV_REMOVE);
    if (mremap(copy.data_, end - at, end - at, MREMAP_MAYMOVE | MREMAP_FIXED, data_ + at) ==
        MAP_FAILED) {
      throw_errno("take back a shared array");
    }
    copy.data_ = nullptr;
  }
}

void prefer_huge_pages(void* data, std::size_t bytes) noexcept {
  madvise(data, bytes, MADV_HUGEPAGE);
}

void* allocate_huge(std::size_t bytes) noexcept {
  const std::size_t whole = std::max(bytes, round_up(bytes, huge_page_bytes));
  void* block = nullptr;
  if (posix_memalign(&block, huge_page_bytes, whole) != 0) return nullptr;
  prefer_huge_pages(block, whole);
  return block;
}

void forbid_writes(std::byte* data, std::size_t bytes) {
  if (mprotect(data, bytes, PROT_READ) != 0) throw_errno("protect shared memory");
}

void release_free_memory() noexcept { malloc_trim(0); }

void expect_blocks_of(std::size_t bytes) noexcept {
  constexpr std::size_t largest_that_counts = std::size_t{31} << 20U;  // See mallopt(3).
  // NOLINTBEGIN(*-no-malloc): volatile, or the compiler would drop the pair.
  void* volatile block = std::malloc(std::min(bytes, largest_that_counts));
  std::free(block);
  // NOLINTEND(*-no-malloc)
}

void prefault(std::byte* data, std::size_t bytes) {
  constexpr int populate_read = 22;  // MADV_POPULATE_READ, since Linux 5.14.
  madvise(data, bytes, populate_read);
}

void commit(std::byte* data, std::size_t bytes) {
  constexpr int populate_write = 23;  // MADV_POPULATE_WRITE, since Linux 5.14.
  if (madvise(data, bytes, populate_write) == 0) return;
  if (errno == ENOMEM || errno == EFAULT) throw MemoryError(ran_out);
  const std::size_t page = page_size();
  for (std::size_t at = 0; at < bytes; at += page) data[at] = std::byte{0};
}

}  // namespace shoal::os
