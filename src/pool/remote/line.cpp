#include "pool/remote/line.h"

#include <algorithm>
#include <cstring>

namespace shoal::pool {
namespace {

constexpr std::size_t largest_part = (std::size_t{256} << 10U) - sizeof(Notice);

}  // namespace

Line::Line(const comm::AddressMap& leaders, std::size_t own)
    : first_peer_(own == 0 ? 1 : 0),
      end_of_peers_(own == 0 ? leaders.addresses.size() : 1),
      link_(leaders, "pools", *this, bell_) {}

void Line::send(std::size_t peer, const Notice& notice) const {
  link_.send(static_cast<int>(peer),
             link_.make(comm::PacketKind::mail, comm::View::bytes_of(notice)));
}

void Line::flush(Streams& streams) const {
  if (streams.credited < streams.in.count()) {
    streams.credited = streams.in.count();
    send(streams.peer,
         {.kind = Notice::Kind::credit, .pool = streams.pool, .number = streams.credited});
  }
  const Notice notice{.kind = Notice::Kind::frames, .pool = streams.pool};
  while (const std::size_t bytes = streams.out.ready(largest_part)) {
    const comm::Packet packet = link_.make(comm::PacketKind::mail, sizeof(notice) + bytes);
    std::byte* const payload = comm::payload_of(packet).data();
    std::memcpy(payload, &notice, sizeof(notice));
    streams.out.take({payload + sizeof(notice), bytes});
    link_.send(static_cast<int>(streams.peer), packet);
  }
}

bool Line::fetch() {
  for (std::size_t peer = first_peer_; peer < end_of_peers_; ++peer) {
    while (auto packet = link_.try_take(static_cast<int>(peer), comm::PacketKind::mail)) {
      fetched_.emplace_back(peer, std::move(*packet));
    }
  }
  return !fetched_.empty();
}

void Line::receive(os::Seconds longest, bool heeds_alerts, Accept accept) {
  // While the flag stays set, an alert costs no wake-up.
  const bool was_alerted = is_alerted_.exchange(!heeds_alerts, std::memory_order_acq_rel);
  const auto has_news = [&] {
    return fetch() ||
           (heeds_alerts && (was_alerted || is_alerted_.load(std::memory_order_acquire)));
  };
  const os::Checks since;
  while (!bell_.sleep_unless(has_news, std::min(link_.poll(), longest - since.elapsed())) &&
         since.elapsed() < longest) {
  }
  for (const auto& [peer, packet] : std::exchange(fetched_, {})) {
    const auto payload = packet.payload().subspan(sizeof(Notice));
    accept(peer, comm::value_in<Notice>(packet), as_text(payload));
  }
}

void Line::alert() {
  if (!is_alerted_.exchange(true, std::memory_order_acq_rel)) bell_.ring();
}

std::optional<std::string> Line::departure(std::size_t peer) const {
  const comm::AddressMap& peers = link_.address_map();
  return peers.router->departure(link_.id(), peers.addresses[peer]);
}

}  // namespace shoal::pool
