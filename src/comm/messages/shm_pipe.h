#pragma once

#include <array>
#include <optional>

#include "comm/messages/pipe.h"
#include "comm/messages/ring.h"

namespace shoal::comm {

/// Which of this rank's blocks hold pieces that their readers have yet to take. Rings shrink as a
/// node's ranks grow in number, and so large messages keep their pipeline.
class BlockPool {
 public:
  struct Block {
    RingWriter* ring = nullptr;  ///< Of the frame that refers to it.
    std::uint64_t frame_end = 0;
    bool is_ahead = false;
  };

  /// How many are in use.
  struct Census {
    std::size_t by_ring = 0;
    std::size_t ahead = 0;
    std::optional<std::size_t> free{};  ///< The first, which is the likeliest to be in a cache.
  };

  Census count(const RingWriter& ring);
  Block& operator[](std::size_t which) { return blocks_[which]; }

 private:
  std::array<Block, block_count> blocks_;
};

/// To a rank of this node.
class ShmPipe final : public Pipe {
 public:
  ShmPipe(const Segment& segment, int local_rank, BlockPool& blocks)
      : segment_(segment),
        peer_(local_rank),
        blocks_(blocks),
        out_(segment, segment.local_rank(), local_rank),
        in_(segment, local_rank, segment.local_rank()),
        bell_(segment.home(local_rank).mail_bell) {}

  bool try_write(const Frame& frame, const View& source, std::size_t offset) override {
    if (!out_.has_room_for(frame)) return false;
    out_.write(frame, source, offset);
    return true;
  }
  std::size_t try_write_piece(std::uint64_t id, const View& source, std::size_t offset,
                              bool is_ahead) override;
  bool front(Frame& frame) override { return in_.front(frame); }
  void pop(const Frame& frame, const View& target, std::size_t offset) override {
    if (frame.block != 0) target.take(offset, frame.bytes, segment_.block(peer_, frame.block - 1));
    in_.pop(frame, target, offset);
  }
  void notify() override { bell_.ring(); }

 private:
  const Segment& segment_;
  int peer_;
  BlockPool& blocks_;
  RingWriter out_;
  RingReader in_;
  os::Bell& bell_;
};

}  // namespace shoal::comm
