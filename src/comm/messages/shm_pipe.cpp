#include "comm/messages/shm_pipe.h"

namespace shoal::comm {

std::atomic<std::uint64_t>& BlockPool::is_busy(std::size_t block) const {
  return segment_.home(static_cast<int>(block / block_count))
      .busy_blocks[block % block_count]
      .value;
}

bool BlockPool::try_claim(std::size_t block) const {
  // Acquire: pairs with the release in take().
  return is_busy(block).exchange(1, std::memory_order_acquire) == 0;
}

std::optional<std::size_t> BlockPool::claim(bool is_ahead) {
  while (remembered_ > 0) {
    --remembered_;
    const std::size_t block = just_read_[--top_ % just_read_.size()];
    reuses_ = try_claim(block);
    if (reuses_) return block;
  }
  const std::size_t first = index(segment_.local_rank()) * block_count;
  for (std::size_t block = first; block < first + (block_count / (is_ahead ? 2 : 1)); ++block) {
    if (is_busy(block).load(std::memory_order_relaxed) == 0 && try_claim(block)) return block;
  }
  return std::nullopt;
}

void BlockPool::take(std::size_t block, std::size_t bytes, const View& target, std::size_t offset) {
  if (remembered_ == just_read_.size()) reuses_ = false;
  reuses_ ? target.deliver(offset, bytes, data(block)) : target.take(offset, bytes, data(block));
  is_busy(block).store(0, std::memory_order_release);
  just_read_[top_++ % just_read_.size()] = block;
  remembered_ = std::min(remembered_ + 1, just_read_.size());
}

std::size_t ShmPipe::try_write_piece(const Piece& piece, const View& source) {
  const auto [id, offset, is_ahead, is_alone] = piece;
  constexpr std::size_t smallest_piece = 4096;
  const std::size_t length =
      is_alone ? std::clamp(round_up(source.bytes() / 4, 64), smallest_piece, block_bytes)
               : block_bytes;
  Frame frame{.kind = Frame::Kind::piece,
              .is_in_block = true,
              .id = id,
              .bytes = std::min(source.bytes() - offset, length)};
  std::uint64_t& oldest_end = piece_ends_[pieces_ % piece_ends_.size()];
  if (!out_.has_consumed(oldest_end) || !out_.has_room_for(frame)) return 0;
  const std::optional<std::size_t> block = blocks_.claim(is_ahead);
  if (!block) {  // Other readers have them all, and must not hold this one up.
    frame.is_in_block = false;
    frame.bytes = std::min<std::size_t>(frame.bytes, out_.largest_payload());
    return !is_ahead && try_write(frame, source, offset) ? frame.bytes : 0;
  }
  frame.count = *block;
  source.read(offset, frame.bytes, blocks_.data(*block));
  out_.write(frame, {}, 0);
  oldest_end = out_.position();
  ++pieces_;
  return frame.bytes;
}

}  // namespace shoal::comm
