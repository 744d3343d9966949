#include "comm/net/router.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "os/self.h"

namespace shoal::comm {
namespace {

constexpr os::Seconds asking_interval{0.25};

// A network's threads may report a loss before they have delivered the peer's last packets.
constexpr os::Seconds time_to_drain{0.5};

struct FailureHead {
  FailureKind kind;
  std::int32_t rank;
  std::uint64_t call;
};

Packet packet_of(std::uint64_t group, const Failure& failure) {
  const FailureHead head{failure.kind, failure.rank, failure.call};
  const View parts =
      View::joined(std::array{View::bytes_of(head), View::bytes_of(failure.message)});
  Packet packet = make_packet(group, PacketKind::failure, parts.bytes());
  parts.read(0, parts.bytes(), payload_of(packet).data());
  return packet;
}

Failure failure_in(const Packet& packet) {
  const auto head = value_in<FailureHead>(packet);
  const View all = payload_of(packet);
  return {head.kind,
          head.rank,
          {reinterpret_cast<const char*>(all.data()) + sizeof(head), all.bytes() - sizeof(head)},
          head.call};
}

}  // namespace

Router::Router(std::shared_ptr<Transport> transport, int address, std::vector<std::uint64_t> labels,
               std::string key)
    : address_(address),
      labels_(std::move(labels)),
      key_(std::move(key)),
      needs_polls_(transport->needs_polls()),
      takes_loans_(transport->takes_loans()),
      transport_(std::move(transport)) {}

// A second attempt to form a group must not meet the packets of the first.
std::uint64_t Router::free_id(std::uint64_t wanted) const {
  const auto is_open = [&](std::uint64_t id) {
    return inboxes_.contains(id) && inboxes_.at(id).state != nullptr;
  };
  while (wanted == no_group || closed_.contains(wanted) || is_open(wanted)) ++wanted;
  return wanted;
}

void Router::forgo(std::uint64_t wanted) {
  const std::scoped_lock lock(mutex_);
  const std::uint64_t id = free_id(wanted);
  closed_.emplace(id, nullptr);
  inboxes_.erase(id);
}

std::uint64_t Router::open(std::uint64_t wanted, GroupState& state, os::Bell& bell) {
  const std::scoped_lock lock(mutex_);
  const std::uint64_t id = free_id(wanted);
  Inbox& inbox = inboxes_[id];
  inbox.state = &state;
  inbox.bell = &bell;
  if (inbox.early_failure) state.adopt(*inbox.early_failure);
  return id;
}

void Router::close(std::uint64_t group) {
  const std::scoped_lock lock(mutex_);
  const auto failure = inboxes_.at(group).state->failure();
  closed_.emplace(group, failure ? std::make_unique<Failure>(*failure) : nullptr);
  inboxes_.erase(group);
}

void Router::post(Outgoing outgoing) {
  if (transport_ && !lost_.contains(outgoing.address)) transport_->send(std::move(outgoing), *this);
}

void Router::send(Outgoing outgoing) {
  const std::scoped_lock lock(mutex_);
  const bool is_watched = outgoing.ticket != nullptr;
  contacts_.insert(outgoing.address);
  if (envelope_of(outgoing.packet.data.get()).kind == PacketKind::opening) backoff_.note_new_call();
  post(std::move(outgoing));
  poll_locked();
  if (!is_watched && transport_ && transport_->busy()) pump_bell_.ring();
}

std::optional<Packet> Router::try_take(std::uint64_t group, int address, PacketKind kind) {
  const std::scoped_lock lock(mutex_);
  auto& queues = inboxes_.at(group).queues;
  const auto queue = queues.find({address, kind});
  if (queue == queues.end()) return std::nullopt;
  Packet packet = std::move(queue->second.front());
  queue->second.pop_front();
  if (queue->second.empty()) queues.erase(queue);
  return packet;
}

void Router::tell(std::uint64_t group, int address, const Failure& failure) {
  send({address, packet_of(group, failure)});
  note_failure();
}

void Router::note_failure() {
  const std::scoped_lock lock(mutex_);
  has_seen_failure_ = true;
}

std::optional<std::string> Router::departure(std::uint64_t group, int address) {
  const std::scoped_lock lock(mutex_);
  const auto now = os::Clock::now();
  Inbox& inbox = inboxes_.at(group);
  if (inbox.gone.contains(address)) return "left the group";
  if (parted_.contains(address) && !lost_.contains(address)) return "left the group";
  if (!transport_) return "is out of reach, since this process has shut its network down,";
  if (const auto loss = lost_.find(address); loss != lost_.end()) {
    return now - loss->second.when < time_to_drain ? std::nullopt : std::optional(loss->second.how);
  }
  // The first question waits too, so that a peer which is merely slow is rarely asked.
  auto& asked = inbox.asked.try_emplace(address, now).first->second;
  if (now - asked >= asking_interval) {
    asked = now;
    post({address, make_packet(group, PacketKind::ping, 0)});
  }
  return std::nullopt;
}

bool Router::poll_locked() {
  const bool moved = transport_ && transport_->poll(*this);
  if (moved) backoff_.note_move(os::Clock::now());
  return moved;
}

os::Seconds Router::poll() {
  if (!needs_polls_) return os::forever;
  const std::scoped_lock lock(mutex_);
  if (poll_locked()) return {};
  const auto now = os::Clock::now();
  return os::on_own_thread() ? backoff_.in_background(now) : backoff_.in_foreground(now);
}

void Router::receive(int address, Packet packet) {
  const std::scoped_lock lock(mutex_);
  deliver(address, std::move(packet));
}

void Router::report_lost(int address, const std::string& how) {
  const std::scoped_lock lock(mutex_);
  lose(address, how);
}

void Router::lose(int address, const std::string& how) {
  lost_.try_emplace(address, how);
  parted_.insert(address);
  unconfirmed_.erase(address);
  answer_bell_.ring();
}

void Router::deliver(int address, Packet packet) {
  const Envelope envelope = envelope_of(packet.data.get());
  if (envelope.version != wire_version) return lose(address, "runs another version of shoal");
  if (envelope.kind == PacketKind::ping) return answer(envelope.group, address);
  if (envelope.kind == PacketKind::farewell) {
    parted_.insert(address);
    answer(no_group, address);
  }
  if (envelope.group == no_group) {
    unconfirmed_.erase(address);
    return answer_bell_.ring();
  }
  if (envelope.kind == PacketKind::here || closed_.contains(envelope.group)) return;
  Inbox& inbox = inboxes_[envelope.group];
  if (envelope.kind == PacketKind::gone) {
    inbox.gone.insert(address);
  } else if (envelope.kind == PacketKind::failure) {
    has_seen_failure_ = true;
    inbox.early_failure = failure_in(packet);
    if (inbox.state != nullptr) inbox.state->adopt(*inbox.early_failure);
  } else {
    inbox.queues[{address, envelope.kind}].push_back(std::move(packet));
  }
  if (inbox.bell != nullptr) inbox.bell->ring();
}

void Router::answer(std::uint64_t group, int address) {
  std::optional<Failure> failure;
  bool is_gone = is_retired_;
  if (const auto closed = closed_.find(group); closed != closed_.end()) {
    is_gone = true;
    if (closed->second) failure = *closed->second;
  } else if (const auto open = inboxes_.find(group);
             open != inboxes_.end() && open->second.state != nullptr) {
    is_gone = is_gone || open->second.state->broken();
    failure = open->second.state->failure();
  }
  post({address, failure ? packet_of(group, *failure)
                         : make_packet(group, is_gone ? PacketKind::gone : PacketKind::here, 0)});
}

void Router::start_pump() {
  pump_ = os::start_thread("shoal-network", [this] { pump(); });
}

void Router::pump() {
  for (bool is_shut = false; !is_shut;) {
    bool is_busy = false;
    bool moved = false;
    const auto look = [&] {
      const std::scoped_lock lock(mutex_);
      moved = poll_locked();
      is_shut = !transport_;
      is_busy = transport_ && transport_->busy();
      return is_shut || is_busy || moved;
    };
    try {
      pump_bell_.sleep_unless(look, os::check_interval);
    } catch (const std::bad_alloc&) {
      return;  // Waiting threads go on polling, and meet the same error.
    }
    if (is_busy && !moved) os::sleep_for(PollBackoff::unattended);
  }
}

bool Router::is_abandoned() const {
  const std::scoped_lock lock(mutex_);
  const auto is_open = [](const auto& entry) { return entry.second.state != nullptr; };
  return !closed_.empty() && std::ranges::none_of(inboxes_, is_open);
}

bool Router::has_seen_failure() const {
  const std::scoped_lock lock(mutex_);
  return has_seen_failure_;
}

void Router::retire() {
  const std::scoped_lock lock(mutex_);
  is_retired_ = true;
}

std::vector<int> Router::contacts() const {
  const std::scoped_lock lock(mutex_);
  return {contacts_.begin(), contacts_.end()};
}

bool Router::ask(const std::vector<int>& addresses, PacketKind kind, os::Seconds timeout) {
  const auto is_confirmed = [&] {
    const std::scoped_lock lock(mutex_);
    return unconfirmed_.empty();
  };
  std::unique_lock lock(mutex_);
  unconfirmed_ = {addresses.begin(), addresses.end()};
  std::erase_if(unconfirmed_, [&](int address) { return parted_.contains(address); });
  // Asking again is how a closed connection shows. Ever more rarely, not to flood a busy peer.
  const os::Checks clock;
  for (os::Seconds until = asking_interval; transport_ && clock.elapsed() < timeout;
       until *= 2, lock.lock()) {
    // A copy, since a send that fails takes its address out.
    for (const int address : std::set(unconfirmed_))
      post({address, make_packet(no_group, kind, 0)});
    lock.unlock();
    while (clock.elapsed() < std::min(until, timeout)) {
      if (answer_bell_.sleep_unless(is_confirmed, std::min(poll(), os::check_interval)))
        return true;
    }
  }
  return false;
}

void Router::take_leave(os::Seconds timeout) {
  retire();
  std::vector<int> others(labels_.size());
  std::iota(others.begin(), others.end(), 0);
  std::erase(others, address_);
  ask(others, PacketKind::farewell, timeout);
}

void Router::shut() {
  std::call_once(shut_once_, [&] {
    std::unique_lock lock(mutex_);
    const std::shared_ptr<Transport> transport = std::move(transport_);
    lock.unlock();  // The transport's threads may be waiting for it.
    transport->stop();
    pump_bell_.ring();
    if (pump_.joinable()) pump_.join();
  });
}

bool Router::is_shut() const {
  const std::scoped_lock lock(mutex_);
  return !transport_;
}

}  // namespace shoal::comm
