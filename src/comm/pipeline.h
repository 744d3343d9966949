#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "comm/channel.h"
#include "os/rounding.h"
#include "os/wait.h"

// The pieces that all collective algorithms are made of.
namespace shoal::comm {

using os::divide_up;
using os::round_up;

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

/// Visits all ranks, this one first, so that ranks do not all read the same peer at once.
template <class Visit>
void for_each_rank(const Channel& channel, const Visit& visit) {
  for (int peer = channel.rank(); peer < channel.size(); ++peer) visit(peer);
  for (int peer = 0; peer < channel.rank(); ++peer) visit(peer);
}

/// Lets Ctrl-C into a transfer that is long but never has to sleep.
class Progress {
 public:
  void note(std::size_t round) {
    if (round % 64 != 63) return;
    if (!checks_) checks_.emplace();
    checks_->due();
  }

 private:
  std::optional<os::Checks> checks_;
};

/// Runs the rounds of an exchange whose first round is staged and visible on all ranks.
///
/// A rank stages round r + 1 and says so before it waits for the others' round r, so ranks may
/// drift by a round without stalling. When consume(r) starts, all ranks have staged round r and
/// consumed round r - 2. Four rounds are in flight at most, which is why there are four windows.
template <class Stage, class Consume>
void stream(Channel& channel, std::size_t rounds, const Stage& stage, const Consume& consume) {
  static_assert(window_count == 4);
  Progress progress;
  std::uint64_t staged = 0;
  for (std::size_t round = 0; round < rounds; ++round) {
    const std::uint64_t current = staged;
    if (round + 1 < rounds) {
      stage(round + 1);
      staged = channel.arrive();
    }
    if (round > 0) channel.await(current);
    consume(round);
    progress.note(round);
  }
}

/// A whole exchange. No rank stages more than `round_bytes` in a round.
template <class Stage, class Consume>
void exchange(Channel& channel, std::size_t rounds, std::size_t round_bytes, const Stage& stage,
              const Consume& consume) {
  channel.prepare(round_bytes);
  stage(0);
  channel.open();
  stream(channel, rounds, stage, consume);
}

}  // namespace shoal::comm
