#include "pool/remote/line.h"

#include <algorithm>
#include <cstring>

namespace shoal::pool {
namespace {

constexpr std::size_t largest_part = (std::size_t{256} << 10U) - sizeof(Notice);
constexpr std::size_t large_packet = std::size_t{128} << 10U;

}  // namespace

Line::Line(const comm::AddressMap& leaders, std::size_t own)
    : first_peer_(own == 0 ? 1 : 0),
      end_of_peers_(own == 0 ? leaders.addresses.size() : 1),
      link_(leaders, "pools", *this, bell_) {}

void Line::send(std::size_t peer, const Notice& notice) const {
  link_.send(static_cast<int>(peer),
             link_.make(comm::PacketKind::mail, comm::View::bytes_of(notice)));
}

void Line::flush(Streams& streams) {
  hurried_at_ = std::max(hurried_at_, streams.job_changed_at);
  streams.owes_credit |= streams.in.count() - streams.credited >= large_packet;
  for (std::size_t bytes = 0;
       (bytes = streams.out.ready(largest_part)) > 0 || streams.owes_credit;) {
    streams.owes_credit = false;
    streams.credited = streams.in.count();
    const bool is_last = streams.out.ready(largest_part + 1) == bytes;
    const Notice notice{.kind = Notice::Kind::frames,
                        .pool = streams.pool,
                        .number = streams.credited,
                        .asked_at = is_last && std::exchange(streams.wants_credit, false) ? 1. : 0.,
                        .rest = streams.rest};
    const comm::Packet packet = link_.make(comm::PacketKind::mail, sizeof(notice) + bytes);
    std::byte* const payload = comm::payload_of(packet).data();
    std::memcpy(payload, &notice, sizeof(notice));
    streams.out.take({payload + sizeof(notice), bytes});
    link_.send(static_cast<int>(streams.peer), packet);
    if (bytes >= large_packet) hurried_at_ = os::now();
  }
}

// Each poll takes a CPU from a worker. The longer a job has run, the less a late answer costs it.
os::Seconds Line::poll(os::Seconds rest) {
  const os::Seconds nap = link_.poll();
  const os::Seconds calm(os::now() - hurried_at_);
  const os::Seconds least =
      std::max(std::min(calm / 50, os::Seconds(2e-3)), std::min(calm / 8, rest));
  return nap.count() > 0 ? std::max(nap, least) : nap;
}

bool Line::fetch() {
  for (std::size_t peer = first_peer_; peer < end_of_peers_; ++peer) {
    while (auto packet = link_.try_take(static_cast<int>(peer), comm::PacketKind::mail)) {
      fetched_.emplace_back(peer, std::move(*packet));
    }
  }
  return !fetched_.empty();
}

void Line::receive(os::Seconds longest, bool is_resting, bool heeds_alerts, Accept accept) {
  // While the flag stays set, an alert costs no wake-up.
  const bool was_alerted = is_alerted_.exchange(!heeds_alerts, std::memory_order_acq_rel);
  const auto has_news = [&] {
    return fetch() ||
           (heeds_alerts && (was_alerted || is_alerted_.load(std::memory_order_acquire)));
  };
  const os::Seconds rest = is_resting ? longest : os::Seconds(0);
  const os::Checks since;
  while (!bell_.sleep_unless(has_news, std::min(poll(rest), longest - since.elapsed())) &&
         since.elapsed() < longest) {
  }
  for (const auto& [peer, packet] : std::exchange(fetched_, {})) {
    const auto payload = packet.payload().subspan(sizeof(Notice));
    if (payload.size() >= large_packet) hurried_at_ = os::now();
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
