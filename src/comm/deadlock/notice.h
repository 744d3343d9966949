#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "os/rounding.h"

namespace shoal::comm {

/// A text in shared memory, from one writer to any readers. Neither side ever waits.
class Notice {
 public:
  /// A text that does not fit is posted as an empty one.
  void post(std::string_view text) {
    if (text.size() > sizeof(words_)) text = {};
    const std::uint64_t version = version_.load(std::memory_order_relaxed);
    version_.store(version + 1, std::memory_order_relaxed);
    // Pairs with the fence in read(): a reader that sees a new word also sees the odd version.
    std::atomic_thread_fence(std::memory_order_release);
    bytes_.store(text.size(), std::memory_order_relaxed);
    for (std::size_t at = 0; at < text.size(); at += sizeof(Word)) {
      Word word = 0;
      text.copy(reinterpret_cast<char*>(&word), sizeof(word), at);
      words_[at / sizeof(Word)].store(word, std::memory_order_relaxed);
    }
    // Release: pairs with the acquire in read().
    version_.store(version + 2, std::memory_order_release);
  }

  /// Empty while it is being written.
  [[nodiscard]] std::string read() const {
    const std::uint64_t version = version_.load(std::memory_order_acquire);
    const std::size_t bytes = bytes_.load(std::memory_order_relaxed);
    std::string text(os::round_up(bytes, sizeof(Word)), '\0');
    for (std::size_t at = 0; at < text.size(); at += sizeof(Word)) {
      const Word word = words_[at / sizeof(Word)].load(std::memory_order_relaxed);
      std::memcpy(&text[at], &word, sizeof(word));
    }
    std::atomic_thread_fence(std::memory_order_acquire);
    const bool is_whole = version % 2 == 0 && version == version_.load(std::memory_order_relaxed);
    text.resize(is_whole ? bytes : 0);
    return text;
  }

 private:
  using Word = std::uint64_t;

  std::atomic<std::uint64_t> version_;  ///< Odd during a write.
  std::atomic<std::uint64_t> bytes_;
  std::array<std::atomic<Word>, 2045> words_;
};

/// One per rank and group, and untouched until a wait is long.
struct alignas(128) Notices {
  /// Set by a rank that finds this one in a deadlock. See Noticeboard::mark().
  std::atomic<std::uint64_t> mark;
  Notice report;
  Notice verdict;
};

/// The notices of a group's ranks on this node.
struct Noticeboard {
  std::span<Notices> of_rank;
  std::size_t own;
  std::function<int(std::size_t)> pid_of;  ///< Zero for one that has left, or has not arrived.

  /// Says that the waits of another rank's `epoch` are in a deadlock, and that this rank has the
  /// verdict.
  [[nodiscard]] std::uint64_t mark(std::uint64_t epoch) const {
    return (epoch * of_rank.size()) + own;
  }
  [[nodiscard]] std::uint64_t epoch_in(std::uint64_t mark) const { return mark / of_rank.size(); }
  [[nodiscard]] const Notices& author_of(std::uint64_t mark) const {
    return of_rank[mark % of_rank.size()];
  }
};

}  // namespace shoal::comm
