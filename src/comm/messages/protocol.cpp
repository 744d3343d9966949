#include "comm/messages/protocol.h"

#include <fmt/format.h>
#include <shoal/group.h>

#include "comm/messages/net_pipe.h"

namespace shoal::comm {

std::string describe(const Message& message, const std::string& group) {
  return fmt::format("{}{} {} {} with tag {} on group \"{}\"",
                     message.side == Message::Side::send ? "send" : "recv",
                     message.object != nullptr ? "_object" : "",
                     message.side == Message::Side::send ? "to" : "from",
                     message.peer == any_source ? "any rank" : fmt::format("rank {}", message.peer),
                     message.tag, group);
}

Range whole_pages(std::size_t offset, std::size_t bytes) {
  const std::size_t page = os::page_size();
  const std::size_t head = std::min(round_up(offset, page) - offset, bytes);
  return {head, (bytes - head) / page * page};
}

Protocol::Protocol(const Segment& segment, Health& health, const GroupLink* group_link)
    : segment_(segment),
      rank_map_(health.rank_map()),
      health_(health),
      blocks_(segment),
      links_(index(rank_map_.size())) {
  for (int peer = 0; peer < rank_map_.size(); ++peer) {
    Link& link = links_[index(peer)];
    if (rank_map_.is_local(peer)) link.local_rank = rank_map_.local_rank_of(peer);
    link.pipe = link.local_rank >= 0 ? std::make_unique<ShmPipe>(segment, link.local_rank, blocks_)
                                     : pipe_to(*group_link, peer);
  }
  listed_.reserve(links_.size());
}

void Protocol::count(int peer) {
  if (peer == any_source) return static_cast<void>(++from_anyone_);
  Link& link = links_[index(peer)];
  ++link.unfinished;
  if (!std::exchange(link.is_listed, true)) listed_.push_back(peer);
}

void Protocol::discount(int peer) {
  --(peer == any_source ? from_anyone_ : links_[index(peer)].unfinished);
}

void Protocol::note_progress(Transfer& transfer, std::size_t moved) {
  transfer.bulk->moved = moved;
  transfer.idle_since = Transfer::not_idle;
  list_of(transfer).remove(transfer);
  list_of(transfer).push_back(transfer);
}

void Protocol::finish(Transfer& transfer, const std::exception_ptr& error) {
  discount(transfer.message.peer);
  list_of(transfer).remove(transfer);
  transfer.finish(error);
}

void Protocol::post(Transfer& transfer) {
  transfer.id = next_id_++;
  count(transfer.message.peer);
  list_of(transfer).push_back(transfer);
  if (transfer.message.side == Message::Side::recv) return post_receive(transfer);
  Link& link = links_[index(transfer.message.peer)];
  link.unannounced.push_back(transfer);
  ++unannounced_;
  bool moved = false;
  while (!link.unannounced.empty() && announce(link, *link.unannounced.front())) moved = true;
  if (moved) link.pipe->notify();
}

bool Protocol::advance() {
  bool moved = false;
  if (from_anyone_ > 0) {
    // Starting elsewhere each time keeps one busy sender from starving the rest.
    const int size = rank_map_.size();
    if (++first_peer_ == size) first_peer_ = 0;
    for (int peer = first_peer_; peer < size; ++peer) moved = advance(peer) || moved;
    for (int peer = 0; peer < first_peer_; ++peer) moved = advance(peer) || moved;
    return moved;
  }
  for (std::size_t at = 0; at < listed_.size();) {
    Link& link = links_[index(listed_[at])];
    if (link.unfinished > 0) {
      moved = advance(listed_[at++]) || moved;
      continue;
    }
    link.is_listed = false;
    listed_[at] = listed_.back();
    listed_.pop_back();
  }
  return moved;
}

bool Protocol::advance(int peer) {
  Link& link = links_[index(peer)];
  bool moved = read_from(peer, link);
  if (link.unfinished > 0) {
    // Writing first lets the peer work while this rank fetches.
    moved = send_to(link) || moved;
    while (!link.to_answer.empty() && answer(link, *link.to_answer.front())) {
      moved = true;
      if (!link.to_answer.empty() && link.to_answer.front()->bulk->other.address != 0) break;
    }
  }
  if (moved) link.pipe->notify();
  return moved;
}

// It stops after a pipe's worth, or a quick writer could keep it here for ever.
bool Protocol::read_from(int peer, Link& link) {
  std::size_t read = 0;
  for (Frame frame; (link.unfinished > 0 || from_anyone_ > 0) && read < link.pipe->capacity() &&
                    link.pipe->front(frame);) {
    read += std::max<std::size_t>(frame.bytes, 64);
    switch (frame.kind) {
      case Frame::Kind::whole:
      case Frame::Kind::offer:
        read_message(peer, link, frame);
        break;
      case Frame::Kind::piece:
      case Frame::Kind::written:
        read_progress(link, frame);
        break;
      default:
        read_answer(link, frame);
    }
  }
  return read > 0;
}

// Whether the peer still stands by its transfers, as it did during all that this rank has read.
bool Protocol::is_trusted(const Link& link) const {
  // Pairs with the fences in Health::adopt() and Health::leave().
  std::atomic_thread_fence(std::memory_order_acquire);
  return !health_.broken() &&
         segment_.member(link.local_rank).has_left.load(std::memory_order_relaxed) == 0;
}

bool Protocol::withdraw(Transfer& transfer) {
  if (transfer.bulk) return false;
  if (transfer.message.side == Message::Side::recv) {
    matcher_.remove(transfer);
  } else {
    links_[index(transfer.message.peer)].unannounced.remove(transfer);
    --unannounced_;
  }
  finish(transfer);
  return true;
}

void Protocol::fail_all(const std::exception_ptr& error) {
  if (idle()) return;
  for (ByProgress& list : by_progress_) {
    while (Transfer* transfer = list.front()) {
      // A sender that has stalled would write to the array whenever it woke.
      if (const Region lent = transfer->bulk ? std::move(transfer->bulk->lent) : nullptr) {
        const View& data = transfer->message.data;
        const Range pages = whole_pages(Location::of(data, lent).offset, data.bytes());
        lent->take_back({data.data() + pages.offset, pages.bytes});
      }
      finish(*transfer, error);
    }
  }
  matcher_.drop_receives();
  for (Link& link : links_) link = {.pipe = std::move(link.pipe), .local_rank = link.local_rank};
  listed_.clear();
  unannounced_ = large_sends_ = 0;
}

void Protocol::remind_peers() const {
  for (const int peer : listed_) {
    const Link& link = links_[index(peer)];
    if (link.local_rank >= 0 && !(link.unannounced.empty() && link.offered.empty() &&
                                  link.sending.empty() && link.receiving.empty())) {
      segment_.home(link.local_rank).for_messages.nudge();
    }
  }
}

std::vector<int> Protocol::peers() const {
  std::vector<int> all = listed_;
  std::erase_if(all, [&](int peer) { return links_[index(peer)].unfinished == 0; });
  if (from_anyone_ > 0) all.push_back(any_source);
  return all;
}

const Transfer* Protocol::find_unfinished(std::optional<int> peer) const {
  for (const ByProgress& list : by_progress_) {
    for (const Transfer* each = list.front(); each != nullptr; each = each->by_progress.next) {
      if (peer.value_or(each->message.peer) == each->message.peer) return each;
    }
  }
  return nullptr;
}

void Protocol::start_timing(Transfer& transfer) {
  if (transfer.done() || transfer.message.is_timed) return;
  list_of(transfer).remove(transfer);
  transfer.message.is_timed = true;
  list_of(transfer).push_back(transfer);
}

Transfer* Protocol::longest_idle(os::Clock::time_point now) {
  const ByProgress& timed = by_progress_[1];
  for (Transfer* each = timed.back(); each != nullptr && each->idle_since == Transfer::not_idle;
       each = each->by_progress.previous) {
    each->idle_since = now;
  }
  return timed.front();
}

}  // namespace shoal::comm
