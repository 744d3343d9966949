#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "pool/shared/message.h"
#include "pool/shared/segment.h"

namespace shoal::pool {

/// Leaves bytes where the workers can read them. One thread at a time may use it.
class Arena {
 public:
  Arena(const Segment& segment, BlobStore& store) : segment_(segment), store_(store) {}

  ArenaRef put(std::string_view bytes);
  /// For bytes that stay, and so would keep the arena from ever starting afresh.
  ArenaRef store(std::string_view bytes);
  /// `holder` may have to keep them.
  std::string_view read(ArenaRef ref, MappedBlob& holder) const;
  void release(ArenaRef ref) {
    if (ref.size != 0) release_room(ref);
  }
  void release(std::span<const Hold> holds);

 private:
  void release_room(ArenaRef ref);
  std::optional<std::uint64_t> find_room(std::size_t bytes);

  const Segment& segment_;
  BlobStore& store_;
  /// Offsets in the arena, by the logarithm of their size.
  std::array<std::vector<std::uint32_t>, 17> free_;
  std::uint64_t top_ = 0;
  std::uint64_t pieces_ = 0;
};

}  // namespace shoal::pool
