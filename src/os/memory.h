#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "os/fd.h"

namespace shoal::os {

/// The bytes that this process can still commit, by the machine's memory and its cgroup's limit.
/// A memory file of any size maps without complaint, so large requests are checked against this.
std::uint64_t available_memory();

std::size_t page_size();

/// Throws MemoryError if growing a file to this size would raise SIGXFSZ.
void check_file_size(std::uint64_t bytes);

/// Throws MemoryError if this is more than available_memory().
void check_room(double bytes);

/// A nameless, zero-filled file in memory, which can grow. `label` shows in /proc/PID/maps.
Fd create_sparse_file(const char* label, std::size_t bytes);

/// Like that, with its size sealed.
Fd create_memory_file(const char* label, std::size_t bytes);

/// Throws MemoryError if there is no memory to back the bytes.
void write_to_memory_file(const Fd& file, std::size_t offset, std::span<const std::byte> bytes);

enum class Sharing : std::uint8_t {
  shared,         ///< Writes reach every process that maps the file.
  copy_on_write,  ///< Writes stay in this process.
  internal,       ///< Shared, but left out of forked children and core dumps.
};

/// Owns a readable and writable mapping of a file.
class Mapping {
 public:
  /// Throws MemoryError if the address space has no room.
  Mapping(const Fd& file, std::size_t bytes, Sharing sharing, std::uint64_t offset = 0);
  /// Of new, private pages.
  explicit Mapping(std::size_t bytes) : Mapping(Fd(), bytes, Sharing::copy_on_write) {}
  Mapping(Mapping&& other) noexcept
      : data_(std::exchange(other.data_, nullptr)), bytes_(other.bytes_) {}
  Mapping& operator=(Mapping&&) = delete;
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  [[nodiscard]] std::byte* data() const { return data_; }
  [[nodiscard]] std::size_t size() const { return bytes_; }

  /// Makes a shared mapping show `file` instead, at the same address.
  void replace_with(const Fd& file) const;

  /// Replaces the pages that hold `part` of a shared mapping with private copies, out of other
  /// processes' reach. For those, `part` may turn into zeros, so that it is not stored twice.
  void make_private(std::span<std::byte> part) const;

 private:
  std::byte* data_;
  std::size_t bytes_;
};

/// Lets the kernel back a page-aligned range with huge pages, which take fewer faults.
void prefer_huge_pages(void* data, std::size_t bytes) noexcept;

/// Such memory, for free(). Null if there is none.
void* allocate_huge(std::size_t bytes) noexcept;
inline constexpr std::size_t huge_page_bytes = std::size_t{2} << 20U;

/// From now on, a write to this page-aligned range is a fault.
void forbid_writes(std::byte* data, std::size_t bytes);

/// Gives the system what has been freed, and malloc has kept.
void release_free_memory() noexcept;

/// Lets malloc keep twice this much, and at most 64 MiB, that is freed and soon wanted again. It
/// would do so by itself once such a block had been freed, and the user's settings still win.
void expect_blocks_of(std::size_t bytes) noexcept;

/// Maps a page-aligned range of shared memory in one call, where the kernel can. A write would
/// otherwise take a fault for each.
void prefault(std::byte* data, std::size_t bytes);

/// Backs a page-aligned range of zeros with memory now, from the calling thread's NUMA node.
/// Throws MemoryError if there is none.
void commit(std::byte* data, std::size_t bytes);

}  // namespace shoal::os
