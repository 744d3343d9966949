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

NetCall::NetCall(Channel& channel, const RankMap& rank_map, const GroupLink& group_link,
                 std::optional<int> root)
    : channel_(channel), rank_map_(rank_map), group_link_(group_link), root_(root) {
  barrier(channel);
  channel.defer_to_others(3 * grace);
  if (rank_map.local_rank() != 0) return;
  model_ = channel.model_caller();
  announce(1);
}

void NetCall::announce(int distance) const {
  send(rank_map_.leader_of((rank_map_.node() + distance) % rank_map_.node_count()),
       group_link_.make(PacketKind::opening, View::bytes_of(model_)));
}

// After the round at `distance`, a leader knows that twice as many nodes before it agree with it.
void NetCall::confirm() {
  const int nodes = rank_map_.node_count();
  for (int distance = 1; rank_map_.local_rank() == 0 && distance < nodes; distance *= 2) {
    if (distance > 1) announce(distance);
    const int peer = rank_map_.leader_of((rank_map_.node() + nodes - distance) % nodes);
    const auto theirs = value_in<Channel::Caller>(
        take(peer, PacketKind::opening, distance == 1 ? Wait::first_opening : Wait::later_opening));
    if (!theirs.call.fingerprint.matches(model_.call.fingerprint)) {
      channel_.fail_with_mismatch(theirs, model_);
    }
    if (!theirs.call.fingerprint.shape().is_flat()) model_ = theirs;
  }
  barrier(channel_);
}

Packet NetCall::take(int rank, PacketKind kind, Wait wait) {
  Health& health = channel_.health();
  std::optional<Packet> packet;
  const auto has_arrived = [&] {
    if (!packet) packet = group_link_.try_take(rank, kind);
    return packet.has_value();
  };
  Deadline deadline(channel_.timeouts());
  const auto check = [&](os::Seconds waited) {
    const auto gone = group_link_.departure(rank);
    if (has_arrived()) return;  // Read after the departure: it may have done its part and gone.
    channel_.check_peers();
    if (gone) channel_.fail(FailureKind::peer, rank, gone->how + " before it finished this call.");
    const std::vector<int> missing =
        wait == Wait::data ? std::vector{rank} : rank_map_.ranks_on(rank_map_.node_of(rank));
    const auto failure = deadline.check(waited - (wait == Wait::first_opening ? grace : 2 * grace),
                                        channel_.where(), missing, wait != Wait::later_opening);
    if (failure) health.report(*failure);
  };
  os::poll_until(
      group_link_.bell(), [&] { return has_arrived() || channel_.is_spoilt(); }, check,
      [&] { return group_link_.poll(); });
  if (!has_arrived()) health.raise();
  // A steady stream never waits long enough for the checks above.
  if (checks_.due()) channel_.check_peers();
  return std::move(packet).value_or(Packet{});
}

void NetCall::send_paced(int rank, Packet packet, std::size_t number) {
  if (number >= window) take(rank, PacketKind::ack);
  send(rank, std::move(packet));
}

Packet NetCall::take_paced(int rank, std::size_t number, std::size_t count) {
  Packet packet = take(rank, PacketKind::part);
  if (number + window < count) send(rank, group_link_.make(PacketKind::ack, 0));
  return packet;
}

void NetCall::finish() {
  // A group that breaks in a later call does not spoil this one.
  const auto is_over = [&] { return ticket_.use_count() == 1 || channel_.is_spoilt(); };
  const auto check = [&](os::Seconds waited) {
    if (is_over()) return;
    channel_.check_peers();
    if (waited < channel_.timeouts().timeout + (2 * grace)) return;
    channel_.fail(FailureKind::timeout, rank_map_.rank(),
                  fmt::format("the network has not taken the data of rank {} after {:g} s.",
                              rank_map_.rank(), channel_.timeouts().timeout.count()));
  };
  // Nothing rings for a ticket.
  os::poll_until(group_link_.bell(), is_over, check,
                 [&] { return std::min(group_link_.poll(), os::Seconds(250e-6)); });
}

}  // namespace shoal::comm
