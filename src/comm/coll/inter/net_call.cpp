#include "comm/coll/inter/net_call.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "comm/coll/intra/movement.h"

namespace shoal::comm {
namespace {

// A rank that is missing holds up its node, which holds up the next node's leader, and so on. Each
// of these waits lasts this much longer than the one before, so the first to time out is nearest to
// the cause, and names it.
constexpr os::Seconds grace{0.25};

// A peer takes packets even while it is in no call. Only one that is stopped or cut off does not.
constexpr os::Seconds time_to_recall{2};

// Nothing rings for a failure, or for a ticket that another thread's poll has dropped.
constexpr os::Seconds longest_nap{250e-6};

static_assert(Tuning{}.packet <= largest_payload);

}  // namespace

NetCall::~NetCall() {
  if (loans_.empty() || channel_.health().in_forked_child()) return;
  try {
    if (recall_loans()) return;
    // Afterwards, no other node could be told.
    channel_.health().report(
        {FailureKind::peer, rank_map_.rank(),
         fmt::format("{}: rank {} gave up this call.", channel_.where(), rank_map_.rank())});
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): no further poll is needed.
  }
  router().shut();
}

bool NetCall::recall_loans() {
  std::size_t settled = settled_;
  for (os::Checks clock; clock.elapsed() < time_to_recall;) {
    const os::Seconds nap = std::min(group_link_.poll(), longest_nap);
    if (has_settled(loans())) return true;
    if (std::exchange(settled, settled_) != settled_) clock = {};
    ask_receiver();
    os::sleep_for(nap);
  }
  return false;
}

void NetCall::open() {
  barrier(channel_);
  note_local_agreement();
  if (rank_map_.local_rank() == 0) announce(1, make_opening(0));
}

void NetCall::confirm() {
  const int nodes = rank_map_.node_count();
  for (int distance = 1; rank_map_.local_rank() == 0 && distance < nodes; distance *= 2) {
    if (distance > 1) announce(distance, make_opening(0));
    hear(distance);
  }
  barrier(channel_);
}

void NetCall::note_local_agreement() {
  channel_.defer_to_others(3 * grace);
  if (rank_map_.local_rank() == 0) model_ = channel_.model_caller();
}

Packet NetCall::make_opening(std::size_t cargo_bytes) const {
  return group_link_.make(PacketKind::opening, sizeof(model_) + cargo_bytes);
}

View NetCall::cargo_of(const Packet& opening) {
  const auto cargo = opening.payload().subspan(sizeof(model_));
  return {cargo.data(), cargo.size(), DType::uint8};
}

void NetCall::announce(int distance, Packet opening) {
  std::memcpy(payload_of(opening).data(), &model_, sizeof(model_));
  send(rank_map_.leader_of((rank_map_.node() + distance) % rank_map_.node_count()),
       std::move(opening));
}

Packet NetCall::hear(int distance) {
  const int nodes = rank_map_.node_count();
  const int peer = rank_map_.leader_of((rank_map_.node() + nodes - distance) % nodes);
  Packet opening =
      take(peer, PacketKind::opening, distance == 1 ? Wait::first_opening : Wait::later_opening);
  const auto theirs = value_in<Channel::Caller>(opening);
  if (!theirs.call.fingerprint.matches(model_.call.fingerprint)) {
    channel_.fail_with_mismatch(theirs, model_);
  }
  if (!theirs.call.fingerprint.shape().is_flat()) model_ = theirs;
  return opening;
}

Packet NetCall::wrap(PacketKind kind, const View& contents) const {
  if (!contents.contiguous()) return group_link_.make(kind, contents);
  return lend_packet(group_link_.id(), kind, {contents.data(), contents.bytes()});
}

void NetCall::send(int rank, Packet packet, bool is_one_way) {
  // A loan costs a further message.
  const bool is_worth_a_loan = packet.lent.size() >= channel_.tuning().packet / 4;
  if (!packet.lent.empty() && !(is_worth_a_loan && router().takes_loans())) {
    packet = group_link_.make(envelope_of(packet.data.get()).kind, payload_of(packet));
  }
  std::shared_ptr<void> ticket = ticket_;
  if (!packet.lent.empty()) {
    auto is_over = std::make_shared<std::atomic<bool>>(false);
    // Release: pairs with the acquire in has_settled(), after which the bytes may change.
    ticket = {is_over.get(),
              [is_over](void* /*flag*/) { is_over->store(true, std::memory_order_release); }};
    loans_.push_back({rank, std::move(is_over)});
  }
  group_link_.send(rank, std::move(packet), std::move(ticket), is_one_way);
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

void NetCall::send_paced(int rank, Packet packet, std::size_t number, bool is_one_way) {
  if (number >= window) take(rank, PacketKind::ack);
  send(rank, std::move(packet), is_one_way);
}

Packet NetCall::take_paced(int rank, std::size_t number, std::size_t count) {
  Packet packet = take(rank, PacketKind::part);
  if (number + window < count) send(rank, group_link_.make(PacketKind::ack, 0));
  return packet;
}

bool NetCall::has_settled(std::size_t count) {
  for (; !loans_.empty() && loans_.front().is_over->load(std::memory_order_acquire); ++settled_) {
    loans_.pop_front();
  }
  return settled_ >= count;
}

void NetCall::settle(std::size_t count) {
  wait_for_network([&] { return has_settled(count); });
  if (!has_settled(count)) channel_.health().raise();
}

// A group that breaks in a later call does not spoil this one.
void NetCall::finish() {
  wait_for_network([&] { return has_settled(loans()) && ticket_.use_count() == 1; });
}

// A question is how a transport finds that a connection has closed. It then ends its loans.
void NetCall::ask_receiver() const {
  if (!loans_.empty()) static_cast<void>(group_link_.departure(loans_.front().rank));
}

void NetCall::wait_for_network(os::FunctionRef<bool()> is_done) {
  const auto is_over = [&] { return is_done() || channel_.is_spoilt(); };
  const auto check = [&](os::Seconds waited) {
    if (is_over()) return;
    channel_.check_peers();
    ask_receiver();
    if (router().is_shut()) {
      channel_.fail(FailureKind::peer, rank_map_.rank(), "this process has shut its network down.");
    }
    if (waited < channel_.timeouts().timeout + (2 * grace)) return;
    channel_.fail(FailureKind::timeout, rank_map_.rank(),
                  fmt::format("the network has not taken the data of rank {} after {:g} s.",
                              rank_map_.rank(), channel_.timeouts().timeout.count()));
  };
  os::poll_until(router().ticket_bell(), is_over, check,
                 [&] { return std::min(group_link_.poll(), longest_nap); });
}

}  // namespace shoal::comm
