#include "grad/agenda.h"

#include <algorithm>
#include <bit>

namespace shoal::grad {
namespace {

// A smaller slice would take less time than agreeing on it.
constexpr std::size_t smallest_slice = std::size_t{64} * 1024;

template <class Word>
std::vector<std::size_t> set_bits(std::size_t words, const Word& word) {
  std::vector<std::size_t> indices;
  for (std::size_t at = 0; at < words; ++at) {
    for (std::uint64_t bits = word(at); bits != 0; bits &= bits - 1) {
      indices.push_back((at * 64) + static_cast<std::size_t>(std::countr_zero(bits)));
    }
  }
  return indices;
}

}  // namespace

Report::Report(std::size_t gradients) : words_((2 * comm::divide_up(gradients, 64)) + 1) {
  std::ranges::fill(words().subspan(half(), half()), ~std::uint64_t{0});
}

void Report::block(std::optional<std::size_t> awaited) {
  if (awaited) words_[half() + (*awaited / 64)] &= ~bit(*awaited);
  words_.back() = 1;
}

std::vector<std::size_t> Report::marked_since(const Report& earlier) const {
  return set_bits(half(), [&](std::size_t at) { return words_[at] & ~earlier.words_[at]; });
}

std::vector<std::size_t> Report::awaited() const {
  return set_bits(half(), [&](std::size_t at) { return ~words_[half() + at]; });
}

Agenda::Agenda(const Layout& layout, std::size_t bucket_bytes, GradOrder order)
    : layout_(&layout),
      slice_bytes_(std::max(bucket_bytes, smallest_slice) / 64 * 64),
      order_(order),
      buckets_(make_buckets(layout, bucket_bytes)),
      bucket_of_(layout.gradients.size()),
      own_(bucket_of_.size()),
      joint_(own_) {
  for (std::size_t bucket = 0; bucket < buckets_.size(); ++bucket) {
    for (const std::size_t index : buckets_[bucket]) bucket_of_[index] = bucket;
  }
  restart();
}

void Agenda::restart() {
  joint_ = own_ = Report(bucket_of_.size());
  progress_.assign(bucket_of_.size(), {});
  tallies_.assign(buckets_.size(), {});
  marked_ = agreed_ = done_ = 0;
}

bool Agenda::mark(std::size_t index) {
  own_.mark(index);
  ++marked_;
  const std::size_t bucket = bucket_of_[index];
  if (++tallies_[bucket].marked < buckets_[bucket].size()) return false;
  ++full_here_;
  return true;
}

void Agenda::learn(const Report& joint) {
  for (const std::size_t index : joint.marked_since(joint_)) {
    ++agreed_;
    const std::size_t bucket = bucket_of_[index];
    if (++tallies_[bucket].agreed == buckets_[bucket].size()) eligible_.insert(bucket);
  }
  joint_ = joint;
  // A rank that is blocked cannot fill the bucket, so the part that is there goes ahead.
  for (const std::size_t index : joint.awaited()) {
    if (can_go(index)) eligible_.insert(bucket_of_[index]);
  }
}

Slice Agenda::next() const {
  const std::size_t bucket =
      order_ == GradOrder::forward ? *eligible_.begin() : *eligible_.rbegin();
  const auto goes = [&](std::size_t index) { return can_go(index); };
  const auto first = std::ranges::find_if(buckets_[bucket], goes);
  const std::span run(first, std::find_if_not(first, buckets_[bucket].end(), goes));

  const Gradient& front = layout_->gradients[run.front()];
  const std::size_t start = front.place.offset + progress_[run.front()].bytes;
  const std::size_t left = layout_->gradients[run.back()].place.end() - start;
  const bool is_alone = buckets_[bucket].size() == 1;
  return {bucket, run, front.dtype, {start, is_alone ? std::min(left, slice_bytes_) : left}};
}

void Agenda::finish(const Slice& slice) {
  if (slice.place.end() < layout_->gradients[slice.gradients.back()].place.end()) {
    progress_[slice.gradients.back()].bytes += slice.place.bytes;
    return;
  }
  for (const std::size_t index : slice.gradients) progress_[index].done = true;
  done_ += slice.gradients.size();
  Tally& tally = tallies_[slice.bucket];
  tally.done += slice.gradients.size();
  if (tally.done == tally.agreed) eligible_.erase(slice.bucket);
  if (tally.done == buckets_[slice.bucket].size()) --full_here_;
}

}  // namespace shoal::grad
