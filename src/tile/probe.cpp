#include "tile/probe.h"

#include <algorithm>
#include <utility>

namespace shoal::tile {
namespace {

// The fastest counts: the first tile of a size finds its memory cold, and any may be interrupted.
constexpr int samples = 5;
// The fastest of a few short times is luckier than that of long ones, so a smaller size must gain
// more.
constexpr double gain_by_halving = 0.05;
constexpr double gain_by_doubling = 0.02;
// A cost for each call is what makes larger tiles pay, so a doubling gains half as much as the one
// before. Only a high one is worth tiles that leave the cache.
constexpr double promise = 2 * gain_by_doubling;
constexpr double promise_beyond_limit = 0.2;
// Where the shared cache is hardly faster than memory, as on Intel Xeon, a tile that outgrows L2
// loses this much, and all larger ones are alike. So only a climb from below finds the fast sizes.
constexpr double cliff = 0.15;
constexpr std::uint64_t largest_tile = std::uint64_t{32} << 20U;

// At least one halving below `size`, so that the climb shows what a doubling gains.
std::uint64_t foot_of_climb(std::uint64_t size, std::uint64_t inner, std::uint64_t smallest) {
  const std::uint64_t aim = std::min(inner, size / 2);
  while (size > aim && size / 2 >= smallest) size /= 2;
  return size;
}

}  // namespace

Probe::Probe(Proposal proposal, std::uint64_t least_bytes)
    : smallest_(std::max(smallest_tile, least_bytes)),
      proposed_(std::max(proposal.tile, least_bytes)),
      limit_(proposal.limit),
      first_(foot_of_climb(proposed_, proposal.inner, smallest_)) {}

void Probe::record(double seconds_per_byte) {
  if (is_settled_) return;
  time_ = std::min(time_, seconds_per_byte);
  if (++samples_ < samples) return;
  samples_ = 0;
  const double time = std::exchange(time_, unknown);
  if (size_ > proposed_) {
    const double gain = 1 - (time / last_time_);
    if (gain > gain_by_doubling) best_ = size_;
    grow_if(gain);
  } else if (size_ < first_) {
    const bool has_paid = time < least_time_ * (1 - gain_by_halving);
    if (has_paid) best_ = size_;
    shrink_if(has_paid);
  } else {
    climb(time);
  }
  last_time_ = time;
  least_time_ = std::min(least_time_, time);
}

void Probe::climb(double time) {
  if (time * (1 - gain_by_halving) <= least_time_) best_ = size_;
  if (size_ < proposed_ && time <= least_time_ * (1 + cliff)) {
    size_ *= 2;
  } else if (best_ == proposed_) {
    grow_if(first_ == proposed_ ? promise : 1 - (time / last_time_));
  } else {
    shrink_if(best_ == first_);
  }
}

void Probe::shrink_if(bool is_lowest) {
  is_settled_ = !is_lowest || best_ / 2 < smallest_;
  size_ = is_settled_ ? best_ : best_ / 2;
}

void Probe::grow_if(double last_gain) {
  is_settled_ = best_ > largest_tile / 2 ||
                !(last_gain >= (2 * best_ > limit_ ? promise_beyond_limit : promise));
  size_ = is_settled_ ? best_ : 2 * best_;
}

}  // namespace shoal::tile
