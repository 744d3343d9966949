#pragma once

#include <array>
#include <optional>

#include "comm/messages/pipe.h"
#include "comm/messages/ring.h"

namespace shoal::comm {

/// Finds blocks for the pieces of large messages. Rings shrink as a node's ranks grow in number,
/// and blocks do not.
///
/// Any rank may claim any block that is free. It prefers those that it has just read, whose lines
/// are in its cache. Where messages go both ways, each line then moves once and not twice.
class BlockPool {
 public:
  explicit BlockPool(const Segment& segment) : segment_(segment) {}

  /// A piece that `is_ahead` leaves half of this rank's own blocks to others.
  std::optional<std::size_t> claim(bool is_ahead);
  [[nodiscard]] std::byte* data(std::size_t block) const {
    return segment_.block(static_cast<int>(block / block_count), block % block_count);
  }

  /// Copies a piece out of its block, and frees that.
  void take(std::size_t block, std::size_t bytes, const View& target, std::size_t offset);

 private:
  [[nodiscard]] std::atomic<std::uint64_t>& is_busy(std::size_t block) const;
  [[nodiscard]] bool try_claim(std::size_t block) const;

  const Segment& segment_;
  std::array<std::size_t, block_count / 4> just_read_{};  ///< A stack that forgets its bottom.
  std::size_t top_ = 0;
  std::size_t remembered_ = 0;
  bool reuses_ = false;  ///< Whether it is likely to write what it reads.
};

/// To a rank of this node.
class ShmPipe final : public Pipe {
 public:
  ShmPipe(const Segment& segment, int local_rank, BlockPool& blocks)
      : Pipe(segment.ring_bytes() + (most_pieces * block_bytes)),
        blocks_(blocks),
        out_(segment, segment.local_rank(), local_rank),
        in_(segment, local_rank, segment.local_rank()),
        bell_(segment.home(local_rank).mail_bell) {}

  bool try_write(const Frame& frame, const View& source, std::size_t offset) override {
    if (!out_.has_room_for(frame)) return false;
    out_.write(frame, source, offset);
    return true;
  }
  std::size_t try_write_piece(const Piece& piece, const View& source) override;
  bool front(Frame& frame) override { return in_.front(frame); }
  void pop(const Frame& frame, const View& target, std::size_t offset) override {
    if (frame.is_in_block) blocks_.take(frame.count, frame.bytes, target, offset);
    in_.pop(frame, target, offset);
  }
  void notify() override { bell_.ring(); }

 private:
  static constexpr std::size_t most_pieces = block_count / 4;

  BlockPool& blocks_;
  RingWriter out_;
  RingReader in_;
  os::Bell& bell_;
  /// Where the last pieces end in the ring. No more are in flight.
  std::array<std::uint64_t, most_pieces> piece_ends_{};
  std::size_t pieces_ = 0;
};

}  // namespace shoal::comm
