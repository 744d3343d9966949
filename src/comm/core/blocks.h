#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

#include "os/rounding.h"

// Arrays cut into ranges.
namespace shoal::comm {

using os::divide_up;
using os::round_up;

/// A rank, or a number of ranks, as an index or a factor.
constexpr std::size_t index(int rank) { return static_cast<std::size_t>(rank); }

/// A range of bytes.
struct Range {
  std::size_t offset = 0;
  std::size_t bytes = 0;

  [[nodiscard]] std::size_t end() const { return offset + bytes; }

  /// Its `number`th stretch of `length` bytes, which is short at the end and empty past it.
  [[nodiscard]] Range stretch(std::size_t number, std::size_t length) const {
    const std::size_t start = std::min(number * length, bytes);
    return {offset + start, std::min(length, bytes - start)};
  }
};

/// How many rounds of `length` cover `bytes`. Even nothing takes one, which compares the calls.
constexpr std::size_t rounds_for(std::size_t bytes, std::size_t length) {
  return bytes <= length ? 1 : divide_up(bytes, length);
}

/// An array divided into one block per rank.
class Blocks {
 public:
  /// Equal blocks of `bytes` each.
  explicit Blocks(std::size_t bytes) : largest_(bytes) {}

  Blocks(std::span<const std::size_t> counts, std::size_t element_bytes) : starts_{0} {
    for (const std::size_t count : counts) {
      starts_.push_back(starts_.back() + (count * element_bytes));
      largest_ = std::max(largest_, count * element_bytes);
    }
  }

  [[nodiscard]] Range operator[](int rank) const {
    if (starts_.empty()) return {index(rank) * largest_, largest_};
    return {starts_[index(rank)], starts_[index(rank + 1)] - starts_[index(rank)]};
  }
  [[nodiscard]] std::size_t largest() const { return largest_; }

 private:
  std::vector<std::size_t> starts_;
  std::size_t largest_ = 0;
};

}  // namespace shoal::comm
