#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "os/memory.h"
#include "pool/layout.h"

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

  /// Maps the pages of a range that it has not mapped before. For one thread at a time.
  void prefault(const void* first, std::size_t bytes);

  /// Whether the process that named it to this one still has it.
  [[nodiscard]] bool is_still_at_origin() const;

 private:
  static std::shared_ptr<Region> listed(os::Fd file, std::size_t bytes);

  os::Fd file_;
  os::Mapping mapping_;
  std::uint64_t inode_;
  Name origin_{};
  std::vector<bool> is_prefaulted_;
  mutable std::atomic<bool> was_named_{false};
};

/// While it lives, a pool's workers hear when this process drops a region that it has sent.
class RegionNews {
 public:
  explicit RegionNews(Header& pool);
  RegionNews(const RegionNews&) = delete;
  RegionNews& operator=(const RegionNews&) = delete;
  ~RegionNews();

 private:
  Header& pool_;
};

/// The regions that a worker used last. Mapping one again can take as long as a pass over it, so
/// they stay for as long as the parent has them.
class KeptRegions {
 public:
  void keep(std::shared_ptr<Region> region);
  void drop_orphans(const Header& pool);
  /// Whether the parent has dropped one since then.
  [[nodiscard]] bool has_news(const Header& pool) const {
    return pool.regions_dropped.load(std::memory_order_relaxed) != dropped_;
  }

 private:
  std::vector<std::shared_ptr<Region>> regions_;  ///< The latest is last.
  std::uint32_t dropped_ = 0;
};

}  // namespace shoal::pool
