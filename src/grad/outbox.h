#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <vector>

namespace shoal::grad {

/// Hands out offsets in a rank's room for staging. It reuses the last that came back, whose memory
/// is still in the cache. An end of twice the bytes that are ever taken is never passed.
class Outbox {
 public:
  /// `bytes` is at least a cache line.
  std::size_t take(std::size_t bytes) {
    in_use_ += bytes;
    std::vector<std::size_t>& free = free_[std::bit_width(bytes - 1)];
    if (free.empty()) {
      free.push_back(end_);
      end_ += std::bit_ceil(bytes);
    }
    const std::size_t offset = free.back();
    free.pop_back();
    return offset;
  }

  void give_back(std::size_t offset, std::size_t bytes) {
    in_use_ -= bytes;
    free_[std::bit_width(bytes - 1)].push_back(offset);
  }

  [[nodiscard]] std::size_t in_use() const { return in_use_; }
  /// Of all that it has handed out.
  [[nodiscard]] std::size_t end() const { return end_; }

 private:
  std::array<std::vector<std::size_t>, 64> free_;  ///< By size, in powers of two.
  std::size_t in_use_ = 0;
  std::size_t end_ = 0;
};

}  // namespace shoal::grad
