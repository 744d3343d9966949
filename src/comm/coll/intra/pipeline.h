#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "comm/core/blocks.h"
#include "comm/shm/channel.h"
#include "os/wait.h"

// The pieces that all collective algorithms are made of.
namespace shoal::comm {

/// Visits all ranks, this one first, so that ranks do not all read the same peer at once.
template <class Visit>
void for_each_rank(const Channel& channel, const Visit& visit) {
  for (int peer = channel.local_rank(); peer < channel.local_size(); ++peer) visit(peer);
  for (int peer = 0; peer < channel.local_rank(); ++peer) visit(peer);
}

/// Lets Ctrl-C into a transfer that is long but never has to sleep.
class InterruptCheck {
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
  InterruptCheck interrupts;
  std::uint64_t staged = 0;
  for (std::size_t round = 0; round < rounds; ++round) {
    const std::uint64_t current = staged;
    if (round + 1 < rounds) {
      stage(round + 1);
      staged = channel.arrive();
    }
    if (round > 0) channel.await(current);
    consume(round);
    interrupts.note(round);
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
