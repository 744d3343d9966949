#include "comm/messages/matcher.h"

#include <fmt/format.h>
#include <shoal/group.h>

#include <algorithm>

#include "comm/messages/net_pipe.h"

namespace shoal::comm {
namespace {

bool wants(const Message& receive, int source, const Frame& frame) {
  return receive.tag == frame.tag && (receive.peer == source || receive.peer == any_source);
}

bool matches_exactly(const Message& receive, const Frame& frame) {
  return receive.data.dtype() == frame.dtype && receive.data.count() == frame.count &&
         receive.shape.matches(frame.shape);
}

// Cuts a receive that is a buffer down to its message. Returns false if that does not fit.
bool fit_buffer(Message& receive, const Frame& frame) {
  const DType dtype = receive.data.dtype();
  const bool is_typed_alike =
      dtype == frame.dtype || dtype == DType::uint8 || frame.dtype == DType::uint8;
  const std::size_t bytes = frame.count * kernels::size_of(frame.dtype);
  if (!receive.is_buffer || !is_typed_alike || bytes > receive.data.bytes()) return false;
  receive.data = View::joined({&receive.data, 1}).slice(0, bytes);
  return true;
}

}  // namespace

std::string describe(const Message& message, const std::string& group) {
  return fmt::format("{} {} with tag {} on group \"{}\"",
                     message.side == Message::Side::send ? "send to" : "recv from",
                     message.peer == any_source ? "any rank" : fmt::format("rank {}", message.peer),
                     message.tag, group);
}

Matcher::Matcher(const Segment& segment, Health& health, const GroupLink* group_link)
    : rank_map_(health.rank_map()), health_(health), links_(index(rank_map_.size())) {
  for (int peer = 0; peer < rank_map_.size(); ++peer) {
    links_[index(peer)].pipe =
        rank_map_.is_local(peer) ? std::make_unique<ShmPipe>(segment, rank_map_.local_rank_of(peer))
                                 : pipe_to(*group_link, peer);
  }
}

std::size_t& Matcher::tally(int peer) {
  return peer == any_source ? from_anyone_ : links_[index(peer)].unfinished;
}

void Matcher::finish(Transfer& transfer) {
  --tally(transfer.message.peer);
  --unfinished_;
  transfer.source = transfer.message.peer;
  transfer.finish();
}

void Matcher::post(const TransferPtr& transfer) {
  const Message& message = transfer->message;
  ++tally(message.peer);
  ++unfinished_;
  if (message.side == Message::Side::send) {
    transfer->id = next_id_++;
    links_[index(message.peer)].unannounced.push_back(transfer);
    return;
  }
  const auto early = std::ranges::find_if(
      early_, [&](const Early& each) { return wants(message, each.source, each.frame); });
  if (early == early_.end() || !bind(*transfer, early->source, early->frame)) {
    unmatched_.push_back(transfer);
    return;
  }
  if (early->frame.kind == Frame::Kind::offer) {
    accept(transfer, early->frame);
  } else {
    message.data.write(0, early->payload.size(), early->payload.data());
    finish(*transfer);
  }
  early_.erase(early);
}

// Ties a receive to its message. If their arrays differ, breaks the group and returns false. From
// then on nothing matches, or the receive could take a later message in this one's place.
bool Matcher::bind(Transfer& receive, int source, const Frame& frame) {
  if (mismatched_) return false;
  Message& message = receive.message;
  if (!matches_exactly(message, frame) && !fit_buffer(message, frame)) {
    health_.report(
        {FailureKind::mismatch, source,
         fmt::format("{}: rank {} sent {}, but rank {} expects {}.",
                     describe(message, health_.name()), source,
                     describe_array(frame.dtype, frame.count, frame.shape), rank_map_.rank(),
                     describe_array(message.data.dtype(), message.data.count(), message.shape))});
    mismatched_ = true;
    return false;
  }
  --tally(message.peer);
  ++tally(message.peer = source);
  return true;
}

void Matcher::accept(const TransferPtr& receive, const Frame& offer) {
  Link& link = links_[index(receive->message.peer)];
  link.to_accept.push_back(offer.id);
  link.receiving.emplace(offer.id, receive);
  receive->idle_since.reset();
}

bool Matcher::advance() {
  bool moved = false;
  // Starting elsewhere each time keeps one busy sender from starving the rest.
  first_peer_ = (first_peer_ + 1) % rank_map_.size();
  for (int turn = 0; turn < rank_map_.size() && !idle(); ++turn) {
    const int peer = (first_peer_ + turn) % rank_map_.size();
    if (tally(peer) == 0 && from_anyone_ == 0) continue;
    const bool read = read_from(peer);
    if (write_to(peer) || read) {
      links_[index(peer)].pipe->notify();
      moved = true;
    }
  }
  return moved;
}

bool Matcher::read_from(int peer) {
  Link& link = links_[index(peer)];
  link.pipe->refresh();
  bool moved = false;
  while (link.unfinished > 0 || from_anyone_ > 0) {
    const std::optional<Frame> frame = link.pipe->front();
    if (!frame) break;
    moved = true;
    if (frame->kind == Frame::Kind::piece) {
      read_piece(link, *frame);
    } else if (frame->kind == Frame::Kind::accept) {
      link.sending.push_back(std::move(link.offered.extract(frame->id).mapped()));
      link.pipe->pop(*frame, {}, 0);
    } else {
      read_message(peer, *frame);
    }
  }
  return moved;
}

void Matcher::read_message(int peer, const Frame& frame) {
  Pipe& in = *links_[index(peer)].pipe;
  const auto match = std::ranges::find_if(
      unmatched_, [&](const TransferPtr& each) { return wants(each->message, peer, frame); });
  if (match == unmatched_.end() || !bind(**match, peer, frame)) {
    const Early& early =
        early_.emplace_back(Early{peer, frame, std::vector<std::byte>(frame.bytes)});
    in.pop(frame, View::bytes_of(early.payload), 0);
    return;
  }
  const TransferPtr receive = std::move(*match);
  unmatched_.erase(match);
  in.pop(frame, receive->message.data, 0);
  if (frame.kind == Frame::Kind::offer) {
    accept(receive, frame);
  } else {
    finish(*receive);
  }
}

void Matcher::read_piece(Link& link, const Frame& frame) {
  const auto found = link.receiving.find(frame.id);
  Transfer& receive = *found->second;
  link.pipe->pop(frame, receive.message.data, receive.moved);
  receive.moved += frame.bytes;
  receive.idle_since.reset();
  if (receive.moved == receive.message.data.bytes()) {
    finish(receive);
    link.receiving.erase(found);
  }
}

bool Matcher::write_to(int peer) {
  Link& link = links_[index(peer)];
  bool moved = false;
  while (!link.to_accept.empty() &&
         link.pipe->try_write({.kind = Frame::Kind::accept, .id = link.to_accept.front()}, {}, 0)) {
    link.to_accept.pop_front();
    moved = true;
  }
  while (!link.unannounced.empty() && announce(link)) moved = true;
  // A few pieces at a time, so that a large message does not hold up the other links.
  for (int piece = 0; piece < 8 && !link.sending.empty() && write_piece(link); ++piece)
    moved = true;
  return moved;
}

bool Matcher::announce(Link& link) {
  const TransferPtr& send = link.unannounced.front();
  const View& data = send->message.data;
  const bool whole = data.bytes() <= buffered_bytes;
  const Frame frame{.kind = whole ? Frame::Kind::whole : Frame::Kind::offer,
                    .dtype = data.dtype(),
                    .tag = send->message.tag,
                    .count = data.count(),
                    .shape = send->message.shape,
                    .id = send->id,
                    .bytes = whole ? data.bytes() : 0};
  if (!link.pipe->try_write(frame, data, 0)) return false;
  if (whole) {
    finish(*send);
  } else {
    link.offered.emplace(frame.id, send);
  }
  link.unannounced.pop_front();
  return true;
}

bool Matcher::write_piece(Link& link) {
  Transfer& send = *link.sending.front();
  const View& data = send.message.data;
  const std::size_t bytes = std::min(data.bytes() - send.moved, link.pipe->piece_bytes());
  const Frame frame{.kind = Frame::Kind::piece, .id = send.id, .bytes = bytes};
  if (!link.pipe->try_write(frame, data, send.moved)) return false;
  send.moved += bytes;
  send.idle_since.reset();
  if (send.moved == data.bytes()) {
    finish(send);
    link.sending.pop_front();
  }
  return true;
}

bool Matcher::withdraw(const TransferPtr& transfer) {
  const Message& message = transfer->message;
  auto& waiting =
      message.side == Message::Side::recv ? unmatched_ : links_[index(message.peer)].unannounced;
  if (waiting.remove(transfer) == 0) return false;
  finish(*transfer);
  return true;
}

std::vector<TransferPtr> Matcher::unfinished() const {
  std::vector<TransferPtr> all(unmatched_.begin(), unmatched_.end());
  for (const Link& link : links_) {
    all.insert(all.end(), link.unannounced.begin(), link.unannounced.end());
    all.insert(all.end(), link.sending.begin(), link.sending.end());
    for (const auto& entry : link.offered) all.push_back(entry.second);
    for (const auto& entry : link.receiving) all.push_back(entry.second);
  }
  return all;
}

void Matcher::fail_all(const std::exception_ptr& error) {
  for (const TransferPtr& transfer : unfinished()) transfer->finish(error);
  unmatched_.clear();
  for (Link& link : links_) link = {.pipe = std::move(link.pipe)};
  unfinished_ = 0;
  from_anyone_ = 0;
}

}  // namespace shoal::comm
