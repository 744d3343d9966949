#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>

#include "comm/core/shape.h"
#include "comm/core/view.h"
#include "comm/shm/segment.h"

// A queue of frames in shared memory, from one writer to one reader. Pipe describes the methods.
namespace shoal::comm {

/// The head of a frame, which `bytes` of payload follow.
struct Frame {
  enum class Kind : std::uint8_t {
    whole,   ///< A small message, with its elements.
    offer,   ///< A large message, without them.
    accept,  ///< From its receiver: send the offered message `id`.
    piece,   ///< The next part of the accepted message `id`.
  };

  Kind kind = Kind::whole;
  DType dtype = DType::uint8;
  std::int32_t tag = 0;
  std::uint64_t count = 0;
  Shape shape{};
  std::uint64_t id : 40 = 0;
  std::uint64_t bytes : 24 = 0;
};
static_assert(sizeof(Frame) == 32);

/// What both ends share. Frames start on cache lines, so only a payload can wrap around.
class RingEnd {
 public:
  RingEnd(const Segment& segment, int from, int to)
      : ends_(&segment.ring_ends(from, to)),
        data_(segment.ring(from, to)),
        capacity_(segment.ring_bytes()) {}

 protected:
  static std::size_t footprint(const Frame& frame) {
    return (sizeof(Frame) + frame.bytes + 63) / 64 * 64;
  }

  [[nodiscard]] std::byte* head() const { return data_ + (position_ & (capacity_ - 1)); }

  /// Calls `visit(offset, bytes, address)` for each stretch of the payload at the head.
  template <class Visit>
  void for_payload(const Frame& frame, const Visit& visit) const {
    std::byte* start = head() + sizeof(Frame);
    const auto first = std::min<std::size_t>(frame.bytes, data_ + capacity_ - start);
    if (first > 0) visit(0, first, start);
    if (first < frame.bytes) visit(first, frame.bytes - first, data_);
  }

  RingEnds* ends_;
  std::byte* data_;
  std::size_t capacity_;
  std::uint64_t position_ = 0;
  std::uint64_t other_end_ = 0;  ///< As last seen.
};

class RingWriter : RingEnd {
 public:
  using RingEnd::RingEnd;

  [[nodiscard]] std::size_t piece_bytes() const {
    return std::min<std::size_t>(capacity_ / 2, std::size_t{32} * 1024) - sizeof(Frame);
  }

  bool try_write(const Frame& frame, const View& source, std::size_t offset) {
    const std::uint64_t end = position_ + footprint(frame);
    if (end - other_end_ > capacity_) {
      // Acquire: pairs with the release in RingReader::pop(), after which its bytes may be reused.
      other_end_ = ends_->consumed.value.load(std::memory_order_acquire);
      if (end - other_end_ > capacity_) return false;
    }
    std::memcpy(head(), &frame, sizeof(frame));
    for_payload(frame, [&](std::size_t done, std::size_t bytes, std::byte* to) {
      source.read(offset + done, bytes, to);
    });
    position_ = end;
    // Release: pairs with the acquire in RingReader::refresh().
    ends_->written.value.store(position_, std::memory_order_release);
    return true;
  }
};

class RingReader : RingEnd {
 public:
  using RingEnd::RingEnd;

  void refresh() { other_end_ = ends_->written.value.load(std::memory_order_acquire); }

  [[nodiscard]] std::optional<Frame> front() const {
    if (position_ == other_end_) return std::nullopt;
    Frame frame;
    std::memcpy(&frame, head(), sizeof(frame));
    return frame;
  }

  void pop(const Frame& frame, const View& target, std::size_t offset) {
    for_payload(frame, [&](std::size_t done, std::size_t bytes, std::byte* from) {
      target.take(offset + done, bytes, from);
    });
    position_ += footprint(frame);
    ends_->consumed.value.store(position_, std::memory_order_release);
  }
};

}  // namespace shoal::comm
