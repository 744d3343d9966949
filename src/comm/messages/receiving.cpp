#include <fmt/format.h>
#include <shoal/error.h>

#include <algorithm>

#include "comm/messages/protocol.h"

namespace shoal::comm {
namespace {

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

// Returns whether the receive can take the message, and makes it ready for that.
bool fit(Message& receive, const Frame& frame) {
  if (frame.is_object != (receive.object != nullptr)) return false;
  if (!frame.is_object) return matches_exactly(receive, frame) || fit_buffer(receive, frame);
  if (receive.shape.code() != frame.shape.code()) return false;
  receive.object->resize(frame.count);
  receive.data = View::bytes_of(*receive.object);
  return true;
}

std::string describe_mismatch(const Message& receive, int receiver, const Frame& frame) {
  const std::string expected =
      describe_array(receive.data.dtype(), receive.data.count(), receive.shape);
  const std::string_view object = frame.is_object ? "one of another type" : "an object";
  return fmt::format(
      "{}, but rank {} expects {}",
      frame.is_object ? "an object" : describe_array(frame.dtype, frame.count, frame.shape),
      receiver, receive.object != nullptr ? object : expected);
}

}  // namespace

void Protocol::post_receive(Transfer& receive) {
  const Matcher::Early* early = matcher_.find_early(receive.message);
  matcher_.add(receive);
  if (early == nullptr || !bind(receive, early->source, early->frame)) return;
  const std::vector<std::byte>& payload = early->payload;
  if (!payload.empty()) receive.message.data.write(0, payload.size(), payload.data());
  const bool is_whole = early->frame.kind == Frame::Kind::whole;
  if (!is_whole) {
    links_[index(early->source)].early_offers.erase(early->frame.id);
    await_rest(receive, early->frame, early->location, payload.size());
  }
  matcher_.remove(*early);
  if (is_whole) finish(receive);
}

// Takes a receive from the matcher, and ties it to its message. If their arrays differ, breaks the
// group and returns false. From then on nothing matches, or the receive could take a later message
// in this one's place.
bool Protocol::bind(Transfer& receive, int source, const Frame& frame) {
  if (mismatched_) return false;
  Message& message = receive.message;
  if (!fit(message, frame)) {
    health_.report({FailureKind::mismatch, source,
                    fmt::format("{}: rank {} sent {}.", describe(message, health_.name()), source,
                                describe_mismatch(message, rank_map_.rank(), frame))});
    mismatched_ = true;
    return false;
  }
  matcher_.remove(receive);
  if (message.peer != source) {
    discount(message.peer);
    count(message.peer = source);
  }
  return true;
}

void Protocol::await_rest(Transfer& receive, const Frame& offer, Location location,
                          std::size_t moved) {
  Link& link = links_[index(receive.message.peer)];
  receive.bulk = std::make_unique<Bulk>();
  receive.bulk->other = location;
  receive.bulk->goes_ahead = offer.bytes == 0;
  receive.id = offer.id;
  receive.bulk->owes_answer = true;
  link.to_answer.push_back(receive);
  link.receiving.emplace(offer.id, &receive);
  note_progress(receive, moved);
}

void Protocol::read_message(int peer, Link& link, const Frame& frame) {
  const bool is_offer = frame.kind == Frame::Kind::offer;
  Transfer* receive = matcher_.find_receive(peer, frame.tag);
  if (receive == nullptr || !bind(*receive, peer, frame)) {
    Matcher::Early& early = matcher_.add(peer, frame);
    if (is_offer) link.early_offers.emplace(frame.id, &early);
    if (!is_offer) early.payload.resize(frame.bytes);
    return link.pipe->pop(
        frame, is_offer ? View::bytes_of(early.location) : View::bytes_of(early.payload), 0);
  }
  if (!is_offer) {
    link.pipe->pop(frame, receive->message.data, 0);
    return finish(*receive);
  }
  Location location;
  link.pipe->pop(frame, View::bytes_of(location), 0);
  await_rest(*receive, frame, location, 0);
  // The sender of a message that goes ahead waits only for this.
  if (receive->bulk->goes_ahead && link.to_answer.front() == receive) answer(link, *receive);
}

void Protocol::read_progress(Link& link, const Frame& frame) {
  const auto found = link.receiving.find(frame.id);
  if (found == link.receiving.end()) {
    std::vector<std::byte>& payload = link.early_offers.at(frame.id)->payload;
    payload.resize(payload.size() + frame.bytes);
    return link.pipe->pop(frame, View::bytes_of(payload), payload.size() - frame.bytes);
  }
  Transfer& receive = *found->second;
  link.pipe->pop(frame, receive.message.data, receive.bulk->moved);
  note_progress(receive, frame.kind == Frame::Kind::written ? frame.count
                                                            : receive.bulk->moved + frame.bytes);
  finish_if_received(link, receive);
}

void Protocol::finish_if_received(Link& link, Transfer& receive) {
  if (receive.bulk->owes_answer || receive.bulk->moved < receive.message.data.bytes()) return;
  link.receiving.erase(receive.id);
  receive.bulk->region = nullptr;
  if (receive.bulk->timed_since) {
    pull_choice_.note(receive.bulk->moved, receive.bulk->is_pulled,
                      os::Clock::now() - *receive.bulk->timed_since);
  }
  if (const Region lent = std::move(receive.bulk->lent); lent && !lent->is_whole()) {
    return finish(receive, std::make_exception_ptr(
                               Error(describe(receive.message, health_.name()) +
                                     ": a call on another part of this shared array has failed.")));
  }
  finish(receive);
}

// Two ranks that copy a piece each are faster than the kernel alone. That may change if the sender
// has other things to do, which is likely if this rank is sending too.
bool Protocol::should_pull(const Link& link, Transfer& receive) {
  const View& data = receive.message.data;
  if (!link.may_be_read || !data.contiguous()) return false;
  if (large_sends_ == 0 && !os::crowded()) {
    return segment_.home(link.local_rank).for_messages.is(StandbyFlag::State::unattended);
  }
  receive.bulk->timed_since = os::Clock::now();
  receive.bulk->is_pulled = pull_choice_.should_pull(data.bytes());
  return receive.bulk->is_pulled;
}

// Copies the next stretch from the sender's array. Returns false if that cannot be done.
bool Protocol::fetch(Link& link, Transfer& receive) {
  const View& data = receive.message.data;
  const std::size_t bytes = std::min(data.bytes() - receive.bulk->moved, direct_step);
  if (receive.bulk->moved == 0) receive.bulk->region = receive.bulk->other.own_region();
  if (receive.bulk->region) {
    data.deliver(receive.bulk->moved, bytes,
                 receive.bulk->region->data() + receive.bulk->other.offset + receive.bulk->moved);
    if (!receive.bulk->region->is_whole()) return false;
  } else {
    if (receive.bulk->moved == 0 && (find_region(data) || !should_pull(link, receive)))
      return false;
    link.may_be_read =
        segment_.read_from(link.local_rank, receive.bulk->other.address + receive.bulk->moved,
                           {data.data() + receive.bulk->moved, bytes});
    if (!link.may_be_read) return false;
  }
  // A sender that has given up may have rewritten its array. The failure will end this receive.
  if (!is_trusted(link)) return false;
  note_progress(receive, receive.bulk->moved + bytes);
  return true;
}

// Returns whether anything moved.
bool Protocol::answer(Link& link, Transfer& receive) {
  const View& data = receive.message.data;
  const bool has_more = receive.bulk->moved < data.bytes();
  if (receive.bulk->other.address != 0 && has_more && !fetch(link, receive))
    receive.bulk->other = {};
  const bool fetches = receive.bulk->other.address != 0;
  // Only a message that goes ahead has moved without being fetched.
  Frame frame{.kind = fetches ? Frame::Kind::fetched : Frame::Kind::accept,
              .count = receive.bulk->goes_ahead ? 0 : receive.bulk->moved,
              .id = receive.id};
  const bool may_lend = !fetches && !receive.bulk->goes_ahead && link.local_rank >= 0;
  const Region region = may_lend ? find_region(data) : nullptr;
  const Location mine = Location::of(data, region);
  frame.bytes = region ? sizeof(mine) : 0;
  const bool is_told = link.pipe->try_write(frame, View::bytes_of(mine), 0);
  // Only the last answer must arrive.
  if (!is_told || (fetches && receive.bulk->moved < data.bytes())) return fetches && has_more;
  receive.bulk->lent = region;
  receive.bulk->owes_answer = false;
  link.to_answer.remove(receive);
  finish_if_received(link, receive);
  return true;
}

}  // namespace shoal::comm
