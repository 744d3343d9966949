#include <algorithm>

#include "comm/messages/protocol.h"

namespace shoal::comm {
namespace {

// Beyond this, waiting for the answer costs little, and the receiver may want to fetch.
constexpr std::size_t largest_ahead = std::size_t{128} * 1024;

// What a receiver may have to keep of one sender's large messages, for want of their receives.
constexpr std::size_t most_bytes_ahead = 2 * largest_ahead;

// A few pieces at a time, so that a large message does not hold up the other links.
constexpr int pieces_per_turn = 4;

// As a whole one.
Frame frame_for(const Message& send) {
  return {.dtype = send.data.dtype(),
          .is_object = send.object != nullptr,
          .tag = send.tag,
          .count = send.data.count(),
          .shape = send.shape,
          .bytes = std::min(send.data.bytes(), buffered_bytes)};
}

Pipe::Piece next_piece(const Transfer& send, bool is_ahead) {
  const auto [previous, next] = send.by_progress;
  return {send.id, send.bulk->moved, is_ahead, previous == nullptr && next == nullptr};
}

}  // namespace

bool Protocol::send_to(Link& link) {
  bool moved = false;
  while (!link.unannounced.empty() && announce(link, *link.unannounced.front())) moved = true;
  for (int piece = 0; piece < pieces_per_turn && !link.sending.empty(); ++piece) {
    if (!send_some(link, *link.sending.front())) break;
    moved = true;
  }
  return moved;
}

bool Protocol::try_send_whole(const Message& send) {
  Link& link = links_[index(send.peer)];
  if (send.data.bytes() > buffered_bytes || !link.unannounced.empty() ||
      !link.pipe->try_write(frame_for(send), send.data, 0)) {
    return false;
  }
  link.pipe->notify();
  return true;
}

bool Protocol::announce(Link& link, Transfer& send) {
  const View& data = send.message.data;
  const std::size_t bytes = data.bytes();
  Frame frame = frame_for(send.message);
  if (bytes <= buffered_bytes) {
    if (!link.pipe->try_write(frame, data, 0)) return false;
    link.unannounced.remove(send);
    --unannounced_;
    finish(send);
    return true;
  }
  frame.id = send.id;
  send.id = frame.id;  // The answer has only these bits.
  const Location location =
      link.local_rank >= 0 ? Location::of(data, find_region(data)) : Location{};
  const bool goes_ahead = location.region == 0 && bytes <= largest_ahead &&
                          link.bytes_ahead + bytes <= most_bytes_ahead;
  frame.kind = Frame::Kind::offer;
  frame.bytes = goes_ahead ? 0 : sizeof(location);
  if (!link.pipe->try_write(frame, View::bytes_of(location), 0)) return false;
  link.unannounced.remove(send);
  --unannounced_;
  ++large_sends_;
  send.bulk = std::make_unique<Bulk>();
  send.bulk->goes_ahead = goes_ahead;
  link.offered.emplace(send.id, &send);
  for (std::size_t piece = 1; goes_ahead && piece > 0 && send.bulk->moved < bytes;
       send.bulk->moved += piece) {
    piece = link.pipe->try_write_piece(next_piece(send, true), data);
  }
  link.bytes_ahead += send.bulk->moved;
  return true;
}

void Protocol::read_answer(Link& link, const Frame& frame) {
  const auto found = link.offered.find(frame.id);
  Transfer& send = *found->second;
  link.pipe->pop(frame, View::bytes_of(send.bulk->other), 0);
  const bool is_fetched = frame.kind == Frame::Kind::fetched;
  if (send.bulk->goes_ahead) link.bytes_ahead -= send.bulk->moved;
  note_progress(send, std::max<std::size_t>(send.bulk->moved, frame.count));
  const bool is_done = send.bulk->moved == send.message.data.bytes();
  if (is_fetched && !is_done) return;
  link.offered.erase(found);
  if (is_done) {
    --large_sends_;
    return finish(send);
  }
  send.bulk->region = send.bulk->other.own_region();
  link.sending.push_back(send);
}

bool Protocol::send_some(Link& link, Transfer& send) {
  const View& data = send.message.data;
  std::size_t bytes = 0;
  const Range lent =
      send.bulk->region ? whole_pages(send.bulk->other.offset, data.bytes()) : Range{};
  if (send.bulk->moved >= lent.offset && send.bulk->moved < lent.end()) {
    if (!is_trusted(link)) return false;
    bytes = std::min(lent.end() - send.bulk->moved, direct_step);
    // If the frame finds no room, these bytes are written again.
    data.read(send.bulk->moved, bytes,
              send.bulk->region->data() + send.bulk->other.offset + send.bulk->moved);
    if (!send.bulk->region->is_whole()) {  // This rank may have written to pages of its own.
      send.bulk->region = nullptr;
      return true;
    }
    const Frame frame{
        .kind = Frame::Kind::written, .count = send.bulk->moved + bytes, .id = send.id};
    if (!link.pipe->try_write(frame, {}, 0)) return false;
  } else {
    bytes = link.pipe->try_write_piece(next_piece(send, false), data);
    if (bytes == 0) return false;
  }
  note_progress(send, send.bulk->moved + bytes);
  if (send.bulk->moved < data.bytes()) return true;
  link.sending.remove(send);
  --large_sends_;
  send.bulk->region = nullptr;
  finish(send);
  return true;
}

}  // namespace shoal::comm
