#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "os/clock.h"

namespace shoal::comm {

/// Learns whether the kernel's single copy beats two through shared memory. That depends on the
/// CPU, the kernel and the size of the arrays' pages, so both are timed on the program's own calls,
/// for each power of two.
class PullChoice {
 public:
  /// Ranks that ask about the same sizes try the same way at the same time.
  bool should_pull(std::size_t bytes) {
    const std::uint32_t turn = records_[std::bit_width(bytes)].turns++;
    if (turn < 2 * first_tries) return turn >= first_tries;
    const bool is_retry = turn % turns_per_retry < 2;
    return favours_pulling(bytes) != is_retry;
  }

  [[nodiscard]] bool favours_pulling(std::size_t bytes) const {
    const Record& record = records_[std::bit_width(bytes)];
    return record.pulled < margin * record.staged;
  }

  void note(std::size_t bytes, bool was_pulled, os::Seconds time) {
    Record& record = records_[std::bit_width(bytes)];
    float& best = was_pulled ? record.pulled : record.staged;
    // Waiting for a late peer only ever adds time, so the best counts, until it fades.
    best = std::min(best * fading, static_cast<float>(time.count()) / static_cast<float>(bytes));
  }

 private:
  static constexpr std::uint32_t first_tries = 3;
  static constexpr std::uint32_t turns_per_retry = 128;
  static constexpr float margin = 0.9F;
  static constexpr float fading = 1.05F;

  struct Record {
    std::uint32_t turns = 0;
    float staged = 1;  ///< In seconds per byte.
    float pulled = 1;
  };
  std::array<Record, 65> records_;
};

}  // namespace shoal::comm
