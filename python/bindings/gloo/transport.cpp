// Gloo's transfers can be waited for but not polled, so each queue of them has a thread.
//
// A receive from any sender costs a round trip before each packet, and that trip queues behind the
// data going the other way. So a regular sender opens a track: a tag of its own, on which the
// receiver keeps receives posted for this one sender.
#include "bindings/gloo/transport.h"

#include <fmt/format.h>

#include <condition_variable>
#include <cstring>
#include <list>
#include <map>
#include <mutex>
#include <set>
#include <thread>

#include "os/self.h"

namespace shoal::python::gloo {
namespace {

using comm::Envelope;
using comm::envelope_bytes;
using comm::Packet;

enum Tag : std::uint8_t { common_tag, track_tag };

// Gloo sends only into a receive that is posted, so this many keep the link busy. Many senders do
// so with few each.
constexpr std::size_t most_posted = 12;
constexpr std::size_t least_posted = 2;

// Of one sender. Each costs its receiver a thread.
constexpr std::size_t most_tracks = 16;

// A packet of this size opens a track, and keeps the room in which it has arrived.
constexpr std::size_t large_packet = std::size_t{64} * 1024;

constexpr const char* how_lost = "ended or lost its connection";

// A message that is no packet.
struct Notice {
  std::uint32_t zero = 0;  ///< Where a packet has its version.
  /// The next message is the payload of `envelope`. Otherwise the sender moves to its track.
  bool is_loan = false;
  Envelope envelope{};
};

Packet packet_of(const Notice& notice) {
  Packet packet = comm::allocate_packet(sizeof(notice));
  std::memcpy(packet.data.get(), &notice, sizeof(notice));
  return packet;
}

class GlooTransport final : public comm::Transport {
 public:
  GlooTransport(Mesh mesh, int address, int size) : mesh_(std::move(mesh)) {
    for (int other = 0; other < size; ++other) {
      if (other != address) others_.push_back(other);
    }
  }

  void start(comm::Router& router) {
    router_ = &router;
    // The first receive makes any connections that Gloo has put off, for which it needs Python.
    Inbox& common = inboxes_.emplace_back();
    common.posted = post_new_room(common);
    const std::scoped_lock lock(mutex_);
    threads_.push_back(os::start_thread("shoal-gloo", [this] { finish_sends(); }));
    start_receiving(common);
  }

  void send(comm::Outgoing outgoing, Listener& listener) override {
    const Packet& packet = outgoing.packet;
    const Envelope envelope = comm::envelope_of(packet.data.get());
    const bool is_regular =
        envelope.kind == comm::PacketKind::opening || envelope.payload_bytes >= large_packet;
    if (is_regular && tracks_.size() < most_tracks && !tracks_.contains(outgoing.address)) {
      post_send({outgoing.address, packet_of({})}, listener);
      tracks_.insert(outgoing.address);
    }
    if (!packet.lent.empty()) {
      post_send({outgoing.address, packet_of({.is_loan = true, .envelope = envelope})}, listener);
    }
    post_send(std::move(outgoing), listener);
    has_sends_.notify_one();
  }

  void stop() override {
    std::unique_lock lock(mutex_);
    is_stopped_ = true;
    if (!sends_.empty()) sends_.front().buffer.interrupt();
    for (const Inbox& inbox : inboxes_) {
      if (!inbox.posted.empty()) inbox.posted.front().buffer.interrupt();
    }
    lock.unlock();
    has_sends_.notify_one();
    for (std::thread& thread : threads_) thread.join();
    mesh_.close();
    sends_.clear();
    inboxes_.clear();
  }

 private:
  // In both, the buffer is destroyed first.
  struct Send {
    comm::Outgoing outgoing;
    Buffer buffer;
  };
  struct Room {
    Packet memory;  ///< A message lands behind the room for an envelope.
    Buffer buffer;
  };
  struct Inbox {
    std::optional<int> sender{};  ///< Of a track.
    std::size_t depth = most_posted;
    std::list<Room> posted{};
    std::map<int, Envelope> loans{};  ///< By sender: the envelope of its next message.
  };

  void post_send(comm::Outgoing outgoing, Listener& listener) {
    const int to = outgoing.address;
    const Packet& packet = outgoing.packet;
    const std::span<const std::byte> own(packet.data.get(), packet.bytes);
    Buffer buffer(mesh_, packet.lent.empty() ? own : packet.lent);
    std::list<Send> made;
    const Send& send = made.emplace_back(Send{std::move(outgoing), std::move(buffer)});
    try {
      send.buffer.send(to, tracks_.contains(to) ? track_tag : common_tag);
    } catch (const std::exception&) {
      made.clear();
      listener.lose(to, how_lost);
    }
    const std::scoped_lock lock(mutex_);
    if (!made.empty()) return sends_.splice(sends_.end(), made);
    // Gloo never ends a send whose receiver has died halfway.
    for (const Send& each : sends_) {
      if (each.outgoing.address == to) each.buffer.interrupt();
    }
  }

  static bool has_left(const Send& send) {
    try {
      return send.buffer.wait_for_send();
    } catch (const std::exception&) {
      return false;
    }
  }

  void finish_sends() {
    for (std::unique_lock lock(mutex_);; lock.lock()) {
      has_sends_.wait(lock, [&] { return is_stopped_ || !sends_.empty(); });
      if (is_stopped_) return;
      const Send& send = sends_.front();
      const int address = send.outgoing.address;
      const bool is_awaited = send.outgoing.ticket != nullptr;
      lock.unlock();
      const bool is_sent = has_left(send);
      lock.lock();
      if (is_stopped_) return;
      sends_.pop_front();
      lock.unlock();
      if (!is_sent) router_->report_lost(address, how_lost);
      if (is_awaited) router_->ticket_bell().ring();
    }
  }

  // With the lock.
  void start_receiving(Inbox& inbox) {
    threads_.push_back(os::start_thread("shoal-gloo", [this, &inbox] { receive(inbox); }));
  }

  [[nodiscard]] std::list<Room> post_new_room(const Inbox& inbox) const {
    Packet memory = comm::allocate_packet(comm::largest_allocation);
    Buffer buffer(mesh_, memory.payload());
    std::list<Room> made;
    const Room& room = made.emplace_back(Room{std::move(memory), std::move(buffer)});
    inbox.sender ? room.buffer.receive(*inbox.sender, track_tag)
                 : room.buffer.receive_from_any(others_, common_tag);
    return made;
  }

  // Returns the oldest receive. Posting fails once a track's sender has gone, and on the common tag
  // from the moment that a peer dies with a packet on offer.
  Room* refill(Inbox& inbox) {
    std::list<Room> rooms;
    try {
      while (inbox.posted.size() + rooms.size() < inbox.depth) {
        rooms.splice(rooms.end(), post_new_room(inbox));
      }
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): earlier ones may be full.
    }
    const std::scoped_lock lock(mutex_);
    inbox.posted.splice(inbox.posted.end(), rooms);
    return is_stopped_ || inbox.posted.empty() ? nullptr : &inbox.posted.front();
  }

  // A failure does not name its peer. The next send to that one does.
  static std::optional<int> sender_of(const Room& room) {
    try {
      return room.buffer.wait_for_receive();
    } catch (const std::exception&) {
      return std::nullopt;
    }
  }

  void receive(Inbox& inbox) {
    while (const Room* room = refill(inbox)) {
      const std::optional<int> sender = sender_of(*room);
      try {
        if (sender) read(inbox, *sender, room->memory);
      } catch (const std::exception& error) {
        router_->report_lost(*sender, fmt::format("cannot be heard ({})", error.what()));
        break;
      }
      const std::scoped_lock lock(mutex_);
      if (is_stopped_) return;
      inbox.posted.pop_front();
    }
    if (inbox.sender) return;
    for (const int other : others_) {
      router_->report_lost(other, "is out of reach, since Gloo has lost a connection,");
    }
  }

  // Gloo does not say how much it has received, but the envelope does.
  void read(Inbox& inbox, int sender, const Packet& memory) {
    std::byte* start = memory.data.get() + envelope_bytes;
    if (const auto loan = inbox.loans.extract(sender)) {
      start -= envelope_bytes;
      std::memcpy(start, &loan.mapped(), envelope_bytes);
    } else if (comm::envelope_of(start).version == 0) {
      return read_notice(inbox, sender, comm::value_in<Notice>(memory));
    }
    const std::size_t payload = comm::envelope_of(start).payload_bytes;
    Packet packet{{memory.data, start}, envelope_bytes + std::min(payload, comm::largest_payload)};
    if (payload < large_packet) {
      packet = comm::allocate_packet(packet.bytes);
      std::memcpy(packet.data.get(), start, packet.bytes);
    }
    router_->receive(sender, std::move(packet));
  }

  void read_notice(Inbox& inbox, int sender, const Notice& notice) {
    if (notice.is_loan) return static_cast<void>(inbox.loans.emplace(sender, notice.envelope));
    const std::scoped_lock lock(mutex_);
    if (is_stopped_) return;
    const std::size_t depth = inboxes_.size() <= most_tracks ? most_posted : least_posted;
    start_receiving(inboxes_.emplace_back(Inbox{sender, depth}));
  }

  Mesh mesh_;
  std::vector<int> others_;
  comm::Router* router_ = nullptr;  ///< It stops this before it goes.
  std::set<int> tracks_;            ///< Their receivers. Only send() uses it.

  std::mutex mutex_;  ///< Guards all that follows. Only its thread changes an inbox.
  std::condition_variable has_sends_;
  std::list<Send> sends_;
  std::list<Inbox> inboxes_;
  std::vector<std::thread> threads_;
  bool is_stopped_ = false;
};

}  // namespace

std::shared_ptr<comm::Router> make_router(Mesh mesh, int address, std::vector<std::uint64_t> labels,
                                          std::string key) {
  const auto transport =
      std::make_shared<GlooTransport>(std::move(mesh), address, static_cast<int>(labels.size()));
  std::shared_ptr<comm::Router> router(
      new comm::Router(transport, address, std::move(labels), std::move(key)),
      [generation = os::fork_generation()](comm::Router* dropped) {
        if (generation == os::fork_generation()) delete dropped;  // A child lacks the threads.
      });
  transport->start(*router);
  return router;
}

}  // namespace shoal::python::gloo
