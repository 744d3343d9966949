#include "tile/probe.h"

#include <algorithm>
#include <utility>

namespace shoal::tile {
namespace {

// The fastest counts: the first tile of a size finds its memory cold, and any may be interrupted.
constexpr int samples = 5;
// The fastest of a few short times is luckier than that of long ones, so halving must gain more.
constexpr double gain_by_halving = 0.05;
constexpr double gain_by_doubling = 0.02;
// A cost for each call is what makes larger tiles pay, so a doubling gains half as much as the one
// before. Only a high one is worth tiles that leave the cache.
constexpr double promise = 2 * gain_by_doubling;
constexpr double promise_beyond_limit = 0.2;
constexpr std::uint64_t largest_tile = std::uint64_t{32} << 20U;

}  // namespace

Probe::Probe(Proposal proposal, std::uint64_t least_bytes)
    : smallest_(std::max(smallest_tile, least_bytes)),
      first_(std::max(proposal.tile, least_bytes)),
      limit_(proposal.limit) {}

void Probe::record(double seconds_per_byte) {
  if (is_settled_) return;
  time_ = std::min(time_, seconds_per_byte);
  if (++samples_ < samples) return;
  samples_ = 0;
  const double time = std::exchange(time_, unknown);
  const double ratio = time / best_time_;
  const bool is_larger = size_ > first_;
  const bool has_paid = ratio < 1 - (is_larger ? gain_by_doubling : gain_by_halving);
  if (has_paid) {
    best_ = size_;
    best_time_ = time;
  }
  if (is_larger) return grow_if(has_paid ? 1 - ratio : 0);
  if (has_paid && size_ / 2 >= smallest_) {
    size_ /= 2;
  } else if (best_ == first_) {
    grow_if(has_paid ? promise : 1 - (1 / ratio));
  } else {
    grow_if(0);
  }
}

void Probe::grow_if(double last_gain) {
  is_settled_ = best_ > largest_tile / 2 ||
                !(last_gain >= (2 * best_ > limit_ ? promise_beyond_limit : promise));
  size_ = is_settled_ ? best_ : 2 * best_;
}

}  // namespace shoal::tile
