#include "os/private_pages.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>

#include "os/memory.h"
#include "os/sparse_file.h"

namespace shoal::os {
namespace {

// For an entry of /proc/self/pagemap, which the kernel's admin-guide/mm/pagemap describes.
bool is_private_page(std::uint64_t entry) {
  constexpr std::uint64_t present_or_swapped = std::uint64_t{3} << 62U;
  constexpr std::uint64_t of_a_file = std::uint64_t{1} << 61U;
  return (entry & present_or_swapped) != 0 && (entry & of_a_file) == 0;
}

}  // namespace

PageTable::PageTable()
    : file_(checked_fd(open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC),
                       "open /proc/self/pagemap, which tells of writes to shared weights")) {}

std::vector<std::span<std::byte>> PageTable::private_runs(std::span<std::byte> range) const {
  const std::size_t page = page_size();
  const std::size_t first = reinterpret_cast<std::uintptr_t>(range.data()) / page;
  const std::size_t count = range.size() / page;
  std::vector<std::span<std::byte>> runs;
  std::array<std::uint64_t, 4096> buffer;  // NOLINT(*-member-init): the read fills it.
  for (std::size_t done = 0; done < count; done += buffer.size()) {
    const auto entries = std::span(buffer).first(std::min(buffer.size(), count - done));
    read_from_memory_file(file_, (first + done) * sizeof(std::uint64_t),
                          std::as_writable_bytes(entries));
    for (std::size_t at = 0; at < entries.size(); ++at) {
      if (!is_private_page(entries[at])) continue;
      std::byte* const start = range.data() + ((done + at) * page);
      if (runs.empty() || runs.back().data() + runs.back().size() != start) {
        runs.emplace_back(start, 0);
      }
      runs.back() = {runs.back().data(), runs.back().size() + page};
    }
  }
  return runs;
}

void copy_pages(std::span<std::byte> range) {
  for (std::size_t at = 0; at < range.size(); at += page_size()) {
    // Atomic, so that it undoes no other thread's write. Volatile, since it changes no value.
    auto* const first = reinterpret_cast<volatile std::atomic<std::uint8_t>*>(&range[at]);
    std::uint8_t value = first->load(std::memory_order_relaxed);
    first->compare_exchange_strong(value, value, std::memory_order_relaxed);
  }
}

void drop_copies(std::span<std::byte> range) {
  if (madvise(range.data(), range.size(), MADV_DONTNEED) != 0) throw_errno("drop private pages");
}

void cover_pages(std::span<std::byte> range, std::byte value) {
  const std::vector pattern(std::min(range.size(), std::size_t{16} << 20U), value);
  const Fd file = create_memory_file("shoal-cover", pattern.size());
  write_to_memory_file(file, 0, pattern);
  for (std::size_t at = 0; at < range.size(); at += pattern.size()) {
    if (mmap(&range[at], std::min(pattern.size(), range.size() - at), PROT_READ | PROT_WRITE,
             MAP_NORESERVE | MAP_PRIVATE | MAP_FIXED, file.get(), 0) == MAP_FAILED) {
      throw_errno("map memory");
    }
  }
}

}  // namespace shoal::os
