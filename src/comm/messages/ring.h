#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "comm/core/view.h"
#include "comm/messages/frame.h"
#include "comm/shm/segment.h"
#include "os/hints.h"

// A queue of frames in shared memory, from one writer to one reader. Pipe describes the methods.
namespace shoal::comm {

/// What both ends share. Frames start on cache lines, so only a payload can wrap around. A frame
/// begins with a stamp that says it is there, so a small message is a single line.
class RingEnd {
 public:
  RingEnd(const Segment& segment, int from, int to)
      : consumed_(&segment.ring_end(from, to)),
        data_(segment.ring(from, to)),
        capacity_(segment.ring_bytes()) {}

 protected:
  static constexpr std::size_t head_bytes = sizeof(std::uint64_t) + sizeof(Frame);

  static std::size_t inline_bytes(const Frame& frame) {
    return frame.is_in_block ? 0 : frame.bytes;
  }
  /// A longer payload leaves the first line alone, which the reader watches while it is written.
  static std::size_t payload_offset(const Frame& frame) {
    return head_bytes + inline_bytes(frame) <= 64 ? head_bytes : 64;
  }
  static std::size_t footprint(const Frame& frame) {
    return round_up(payload_offset(frame) + inline_bytes(frame), 64);
  }

  [[nodiscard]] std::byte* at(std::uint64_t position) const {
    return data_ + (position & (capacity_ - 1));
  }
  [[nodiscard]] std::atomic<std::uint64_t>& stamp_at(std::uint64_t position) const {
    return *reinterpret_cast<std::atomic<std::uint64_t>*>(at(position));
  }
  static std::uint64_t stamp_for(std::uint64_t position) { return position + 1; }

  /// Calls `visit(offset, bytes, address)` for each stretch of the payload at the head.
  template <class Visit>
  void for_payload(const Frame& frame, const Visit& visit) const {
    std::byte* start = at(position_) + payload_offset(frame);
    const std::size_t bytes = inline_bytes(frame);
    const auto first = std::min<std::size_t>(bytes, data_ + capacity_ - start);
    if (first > 0) visit(0, first, start);
    if (first < bytes) visit(first, bytes - first, data_);
  }

  Counter* consumed_;
  std::byte* data_;
  std::size_t capacity_;
  std::uint64_t position_ = 0;
};

class RingWriter : RingEnd {
 public:
  using RingEnd::RingEnd;

  [[nodiscard]] std::size_t largest_payload() const { return (capacity_ / 2) - 64; }
  [[nodiscard]] std::uint64_t position() const { return position_; }

  /// Whether the reader is done with all before `position`.
  bool has_consumed(std::uint64_t position) {
    // Acquire: pairs with the release in RingReader::pop(), after which its bytes may be reused.
    if (other_end_ < position) other_end_ = consumed_->value.load(std::memory_order_acquire);
    return other_end_ >= position;
  }

  bool has_room_for(const Frame& frame) {
    const std::uint64_t end = position_ + footprint(frame);
    return end <= capacity_ || has_consumed(end - capacity_);
  }

  void write(const Frame& frame, const View& source, std::size_t offset) {
    const std::uint64_t end = position_ + footprint(frame);
    // An old payload must not pass for the next stamp. Relaxed: the release below covers it.
    if (stamp_at(end).load(std::memory_order_relaxed) == stamp_for(end)) {
      stamp_at(end).store(0, std::memory_order_relaxed);
    }
    for_payload(frame, [&](std::size_t done, std::size_t bytes, std::byte* to) {
      source.read(offset + done, bytes, to);
    });
    std::memcpy(at(position_) + sizeof(std::uint64_t), &frame, sizeof(frame));
    // Release: pairs with the acquire in RingReader::front().
    stamp_at(position_).store(stamp_for(position_), std::memory_order_release);
    // The next message is likely to be as large. The reader is about to watch its first line.
    for (std::uint64_t ahead = end + 64; ahead <= end + (end - position_); ahead += 64) {
      os::prefetch_to_write(at(ahead));
    }
    position_ = end;
  }

 private:
  std::uint64_t other_end_ = 0;  ///< As last seen.
};

class RingReader : RingEnd {
 public:
  using RingEnd::RingEnd;

  [[nodiscard]] bool front(Frame& frame) const {
    if (stamp_at(position_).load(std::memory_order_acquire) != stamp_for(position_)) return false;
    std::memcpy(&frame, at(position_) + sizeof(std::uint64_t), sizeof(frame));
    return true;
  }

  void pop(const Frame& frame, const View& target, std::size_t offset) {
    for_payload(frame, [&](std::size_t done, std::size_t bytes, std::byte* from) {
      target.take(offset + done, bytes, from);
    });
    position_ += footprint(frame);
    consumed_->value.store(position_, std::memory_order_release);
  }
};

}  // namespace shoal::comm
