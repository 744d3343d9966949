#pragma once

#include <cstdint>
#include <memory>

#include "os/memory.h"

namespace shoal::pool {

/// Memory that reaches workers by reference, and that all of them can write.
class Region {
 public:
  /// Another process can open a region with this for as long as the one that named it holds it.
  struct Name {
    std::uint64_t inode;
    std::uint64_t size;
    std::int32_t pid;
    std::int32_t fd;
  };

  /// Zero-filled. Throws MemoryError if there is no room.
  static std::shared_ptr<Region> create(std::size_t bytes);
  static std::shared_ptr<Region> open(const Name& name);
  /// The one of this process that holds `address`, or null.
  static std::shared_ptr<Region> containing(const void* address);

  Region(os::Fd file, std::size_t bytes);
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  ~Region();

  [[nodiscard]] Name name() const;
  [[nodiscard]] std::byte* data() const { return mapping_.data(); }
  [[nodiscard]] std::size_t size() const { return mapping_.size(); }

 private:
  static std::shared_ptr<Region> listed(os::Fd file, std::size_t bytes);

  os::Fd file_;
  os::Mapping mapping_;
  std::uint64_t inode_;
};

}  // namespace shoal::pool
