#pragma once

#include <algorithm>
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

/// A whole exchange, whose `opening` says how much a rank stages in a round.
template <class Stage, class Consume>
void exchange(Channel& channel, Opening opening, std::size_t rounds, const Stage& stage,
              const Consume& consume) {
  opening.is_all = rounds == 1;
  if (channel.open(opening, [&] { stage(0); })) stream(channel, rounds, stage, consume);
}

/// The share of `range` of the member at `position`, among `members`. Shares are whole cache lines,
/// so no two ranks write the same line.
inline Range slice_of(Range range, std::size_t position, std::size_t members) {
  return range.stretch(position, round_up(divide_up(range.bytes, members), 64));
}

/// A rank's team, and its place in that.
struct TeamPlace {
  TeamPlace(const std::vector<Team>& teams, int rank) {
    while (!std::ranges::binary_search(teams[team], rank)) ++team;
    const Team& members = teams[team];
    position = static_cast<std::size_t>(std::ranges::find(members, rank) - members.begin());
    size = members.size();
    leader = members.front();
  }

  [[nodiscard]] Range slice(Range range) const { return slice_of(range, position, size); }

  std::size_t team = 0;
  std::size_t position;
  std::size_t size;
  int leader;
};

/// Between two windows.
inline void copy_staged(std::byte* to, const std::byte* from, Range part) {
  View(to, part.end(), DType::uint8).write(part.offset, part.bytes, from + part.offset);
  count_write(to + part.offset, part.bytes);
}

}  // namespace shoal::comm
