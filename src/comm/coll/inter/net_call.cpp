#include "comm/coll/inter/net_call.h"

#include <fmt/format.h>

#include <algorithm>

#include "comm/coll/intra/movement.h"

namespace shoal::comm {
namespace {

// A rank that is missing holds up its node, which holds up the next node's leader, and so on. Each
// of these waits lasts this much longer than the one before, so the first to time out is nearest to
// the cause, and names it.
constexpr os::Seconds grace{0.25};

}  // namespace

Crossing::Crossing(Channel& channel, const Roster& roster, const Uplink& uplink,
                   std::optional<int> root)
    : channel_(channel), roster_(roster), uplink_(uplink), root_(root) {
  barrier(channel);
  channel.defer_to_others(3 * grace);
  if (roster.seat() != 0) return;
  model_ = channel.model_caller();
  announce(1);
}

void Crossing::announce(int distance) const {
  send(roster_.leader_of((roster_.node() + distance) % roster_.node_count()),
       uplink_.make(Lane::opening, View::bytes_of(model_)));
}

// After the round at `distance`, a leader knows that twice as many nodes before it agree with it.
void Crossing::confirm() {
  const int nodes = roster_.node_count();
  for (int distance = 1; roster_.seat() == 0 && distance < nodes; distance *= 2) {
    if (distance > 1) announce(distance);
    const int peer = roster_.leader_of((roster_.node() + nodes - distance) % nodes);
    const auto theirs = value_in<Channel::Caller>(
        take(peer, Lane::opening, distance == 1 ? Wait::first_opening : Wait::later_opening));
    if (!theirs.call.fingerprint.matches(model_.call.fingerprint)) {
      channel_.fail_with_mismatch(theirs, model_);
    }
    if (!theirs.call.fingerprint.shape().is_flat()) model_ = theirs;
  }
  barrier(channel_);
}

Packet Crossing::take(int rank, Lane lane, Wait kind) {
  Health& health = channel_.health();
  std::optional<Packet> packet;
  const auto has_arrived = [&] {
    if (!packet) packet = uplink_.try_take(rank, lane);
    return packet.has_value();
  };
  Deadline deadline(health.patience());
  const auto check = [&](os::Seconds waited) {
    const auto gone = uplink_.departure(rank);
    if (has_arrived()) return;  // Read after the departure: it may have done its part and gone.
    channel_.check_peers();
    if (gone) channel_.fail(FailureKind::peer, rank, gone->how + " before it finished this call.");
    const std::vector<int> missing =
        kind == Wait::data ? std::vector{rank} : roster_.ranks_on(roster_.node_of(rank));
    const auto failure = deadline.check(waited - (kind == Wait::first_opening ? grace : 2 * grace),
                                        channel_.where(), missing, kind != Wait::later_opening);
    if (failure) health.report(*failure);
  };
  os::poll_until(
      uplink_.bell(), [&] { return has_arrived() || channel_.is_spoilt(); }, check,
      [&] { return uplink_.poll(); });
  if (!has_arrived()) health.raise();
  // A steady stream never waits long enough for the checks above.
  if (checks_.due()) channel_.check_peers();
  return std::move(packet).value_or(Packet{});
}

void Crossing::send_paced(int rank, Packet packet, std::size_t number) {
  if (number >= window) take(rank, Lane::ack);
  send(rank, std::move(packet));
}

Packet Crossing::take_paced(int rank, std::size_t number, std::size_t count) {
  Packet packet = take(rank, Lane::part);
  if (number + window < count) send(rank, uplink_.make(Lane::ack, 0));
  return packet;
}

void Crossing::finish() {
  Health& health = channel_.health();
  // A group that breaks in a later call does not spoil this one.
  const auto is_over = [&] { return ticket_.use_count() == 1 || channel_.is_spoilt(); };
  const auto check = [&](os::Seconds waited) {
    if (is_over()) return;
    channel_.check_peers();
    if (waited < health.patience().timeout + (2 * grace)) return;
    channel_.fail(FailureKind::timeout, roster_.rank(),
                  fmt::format("the network has not taken the data of rank {} after {:g} s.",
                              roster_.rank(), health.patience().timeout.count()));
  };
  // Nothing rings for a ticket.
  os::poll_until(uplink_.bell(), is_over, check,
                 [&] { return std::min(uplink_.poll(), os::Seconds(250e-6)); });
}

}  // namespace shoal::comm
