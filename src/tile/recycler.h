#pragma once

#include <atomic>
#include <cstddef>
#include <vector>

namespace shoal::tile {

/// An allocator for tiles' temporaries. It hands out the blocks that were just freed, which are
/// still in the cache; malloc would give them back to the kernel, and fault them in again for the
/// next tile. Any thread may use it. Like malloc, it returns null if there is no memory.
class Recycler {
 public:
  Recycler() { spare_.reserve(most_spares); }
  Recycler(const Recycler&) = delete;
  Recycler& operator=(const Recycler&) = delete;
  ~Recycler() { close(); }

  void* allocate(std::size_t bytes) noexcept;
  void* allocate_zeros(std::size_t bytes) noexcept;
  static void* resize(void* block, std::size_t bytes) noexcept;
  void release(void* block) noexcept;

  /// Frees the spare blocks, and keeps none from now on.
  void close() noexcept;

 private:
  struct Spare {
    void* block;
    std::size_t bytes;
  };

  static constexpr std::size_t most_spares = 32;

  void* reuse(std::size_t bytes) noexcept;

  std::atomic<std::size_t> padded_{0};  ///< Blocks that were rounded up to huge pages.

  // Under os::process_mutex().
  std::vector<Spare> spare_;  ///< The latest is last.
  bool is_closed_ = false;
};

}  // namespace shoal::tile
