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

bool Protocol::announce(Link& link, Transfer& send) {
  const View& data = send.message.data;
  const std::size_t bytes = data.bytes();
  Frame frame{.dtype = data.dtype(),
              .is_object = send.message.object != nullptr,
              .tag = send.message.tag,
              .count = data.count(),
              .shape = send.message.shape,
              .id = send.id};
  if (bytes <= buffered_bytes) {
    frame.bytes = bytes;
    if (!link.pipe->try_write(frame, data, 0)) return false;
    link.unannounced.remove(send);
    --unannounced_;
    finish(send);
    return true;
  }
  const Location location = link.local_rank >= 0 ? Location::of(data, find_region(data)) : Location{};
  const bool goes_ahead =
      location.region == 0 && bytes <= largest_ahead && link.bytes_ahead + bytes <= most_bytes_ahead;
  frame.kind = Frame::Kind::offer;
  frame.bytes = goes_ahead ? 0 : sizeof(location);
  if (!link.pipe->try_write(frame, View::bytes_of(location), 0)) return false;
  link.unannounced.remove(send);
  --unannounced_;
  ++large_sends_;
  send.is_known_to_peer = true;
  send.goes_ahead = goes_ahead;
  link.offered.emplace(send.id, &send);
  for (std::size_t piece = 1; goes_ahead && piece > 0 && send.moved < bytes; send.moved += piece) {
    piece = link.pipe->try_write_piece(send.id, data, send.moved, true);
  }
  link.bytes_ahead += send.moved;
  return true;
}

void Protocol::read_answer(Link& link, const Frame& frame) {
  const auto found = link.offered.find(frame.id);
  Transfer& send = *found->second;
  link.pipe->pop(frame, View::bytes_of(send.other), 0);
  const bool is_fetched = frame.kind == Frame::Kind::fetched;
  if (send.goes_ahead) link.bytes_ahead -= send.moved;
  note_progress(send, std::max<std::size_t>(send.moved, frame.count));
  const bool is_done = send.moved == send.message.data.bytes();
  if (is_fetched && !is_done) return;
  link.offered.erase(found);
  if (is_done) {
    --large_sends_;
    return finish(send);
  }
  send.region = send.other.own_region();
  link.sending.push_back(send);
}

bool Protocol::send_some(Link& link, Transfer& send) {
  const View& data = send.message.data;
  std::size_t bytes = 0;
  if (send.region) {
    if (!is_trusted(link)) return false;
    bytes = std::min(data.bytes() - send.moved, direct_step);
    // If the frame finds no room, these bytes are written again.
    data.read(send.moved, bytes, send.region->data() + send.other.offset + send.moved);
    if (!send.region->is_whole()) {  // This rank may have written to pages of its own.
      send.region = nullptr;
      return true;
    }
    const Frame frame{.kind = Frame::Kind::written, .count = send.moved + bytes, .id = send.id};
    if (!link.pipe->try_write(frame, {}, 0)) return false;
  } else {
    bytes = link.pipe->try_write_piece(send.id, data, send.moved, false);
    if (bytes == 0) return false;
  }
  note_progress(send, send.moved + bytes);
  if (send.moved < data.bytes()) return true;
  link.sending.remove(send);
  --large_sends_;
  send.region = nullptr;
  finish(send);
  return true;
}

}  // namespace shoal::comm
