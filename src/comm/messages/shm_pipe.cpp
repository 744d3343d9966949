#include "comm/messages/shm_pipe.h"

namespace shoal::comm {
namespace {

constexpr std::size_t most_blocks_per_pipe = block_count / 4;
constexpr std::size_t most_blocks_ahead = block_count / 2;
constexpr std::size_t smallest_piece = 4096;

}  // namespace

BlockPool::Census BlockPool::count(const RingWriter& ring) {
  Census census;
  for (std::size_t which = 0; which < blocks_.size(); ++which) {
    Block& block = blocks_[which];
    if (block.ring != nullptr && block.ring->has_consumed(block.frame_end)) block = {};
    if (block.ring == nullptr && !census.free) census.free = which;
    if (block.ring == &ring) ++census.by_ring;
    if (block.is_ahead) ++census.ahead;
  }
  return census;
}

std::size_t ShmPipe::try_write_piece(std::uint64_t id, const View& source, std::size_t offset,
                                     bool is_ahead) {
  const std::size_t piece =
      std::clamp(round_up(source.bytes() / 4, 64), smallest_piece, block_bytes);
  Frame frame{
      .kind = Frame::Kind::piece, .id = id, .bytes = std::min(source.bytes() - offset, piece)};
  const BlockPool::Census used = blocks_.count(out_);
  if (used.by_ring >= most_blocks_per_pipe || (is_ahead && used.ahead >= most_blocks_ahead)) {
    return 0;
  }
  if (!used.free) {  // Other readers have them all, and must not hold this one up.
    frame.bytes = std::min<std::size_t>(frame.bytes, out_.largest_payload());
    return !is_ahead && try_write(frame, source, offset) ? frame.bytes : 0;
  }
  frame.block = static_cast<std::uint8_t>(*used.free + 1);
  if (!out_.has_room_for(frame)) return 0;
  source.read(offset, frame.bytes, segment_.block(segment_.local_rank(), *used.free));
  out_.write(frame, {}, 0);
  blocks_[*used.free] = {&out_, out_.position(), is_ahead};
  return frame.bytes;
}

}  // namespace shoal::comm
