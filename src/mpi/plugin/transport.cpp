// A packet within MPI's eager limit is one message, for which receives from any rank are always
// posted. A larger one is announced by such a message. Its payload follows from where it lies,
// straight into the packet that the receiver then makes for it.
//
// Above its eager limit, MPI sends only once the receiver has agreed. If the link is full in both
// directions, that answer queues behind the data going the other way, and the two directions take
// turns at half the speed. So in an exchange, payloads travel in fragments within the limit.
#include "mpi/plugin/transport.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <deque>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "mpi/plugin/calls.h"
#include "mpi/plugin/eager_limit.h"

namespace shoal::mpi {
namespace {

using comm::envelope_bytes;
using comm::Packet;

// Smaller ones cost more in messages than they save. A limit so low also shows a network that moves
// large messages by itself, beside the small ones.
constexpr std::size_t smallest_fragment = std::size_t{32} * 1024;

constexpr std::size_t posted_receives = 16;

enum HeadTag : std::uint8_t { whole_tag, announcement_tag };
enum BodyTag : std::uint8_t { fragment_tag, release_tag, ending_tag };

// The envelope follows it, and then the start of the payload.
struct Announcement {
  std::size_t payload_bytes;
  std::size_t included;
  std::size_t fragment;
  /// The sender says so once MPI has read all of a lent payload. Without that, the receiver could
  /// take bytes that were read after the sender had given up, and had rewritten its array.
  bool awaits_release;
};
constexpr std::size_t announcement_bytes = sizeof(Announcement) + envelope_bytes;

// A call that has failed has left MPI with an array that may be gone. No transport may call it
// again.
std::atomic<bool> has_stale_loans = false;

class MpiTransport final : public Transport {
 public:
  MpiTransport(MPI_Comm original, Connection connection) : connection_(std::move(connection)) {
    // Never freed: a late packet could reach whichever communicator got its context next.
    for (MPI_Comm* comm : {&heads_, &bodies_}) {
      check(MPI_Comm_dup(original, comm));
      check(MPI_Comm_set_errhandler(*comm, MPI_ERRORS_RETURN));
    }
    check(MPI_Comm_rank(heads_, &rank_));
    check(MPI_Comm_size(heads_, &size_));
    eager_limit_ = find_eager_limit(bodies_, connection_.remote);
    for (Head& head : posted_) {
      head.room.resize(eager_limit_);
      post(head);
    }
  }

  void send(comm::Outgoing outgoing, Listener& /*listener*/) override {
    unposted_.push_back(std::move(outgoing));
  }

  [[nodiscard]] bool takes_loans() const override { return connection_.takes_loans; }

  void stop() override {
    for (const auto& [receiver, queue] : sends_) {
      if (std::ranges::any_of(queue,
                              [](const Transfer& each) { return !each.packet.lent.empty(); }))
        has_stale_loans = true;
    }
  }

  [[nodiscard]] bool needs_polls() const override { return true; }

  [[nodiscard]] bool busy() const override {
    return !unposted_.empty() || !sends_.empty() || !arrivals_.empty();
  }

  bool poll(Listener& listener) override {
    if (connection_.only_thread && connection_.only_thread != std::this_thread::get_id()) {
      if (!unposted_.empty() && connection_.wake) connection_.wake();
      return false;
    }
    if (has_stale_loans) {
      for (int peer = 0; peer < size_; ++peer) is_sound(peer, MPI_ERR_OTHER, listener);
      return false;
    }
    moved_ = false;
    post_sends(listener);
    take_head(listener);
    advance(arrivals_,
            [&](int sender, Transfer& each) { return has_arrived(sender, each, listener); });
    post_sends(listener);
    advance(sends_,
            [&](int receiver, Transfer& each) { return has_left(receiver, each, listener); });
    return moved_;
  }

  [[nodiscard]] bool serves(int handle) const override {
    int relation = MPI_UNEQUAL;
    check(MPI_Comm_compare(heads_, comm_of(handle), &relation));
    return relation == MPI_CONGRUENT;
  }

  // A barrier of its own, since MPI's cannot be cancelled.
  bool all_have_ended() override {
    for (; ending_distance_ < size_; ending_distance_ *= 2) {
      if (ending_ == MPI_REQUEST_NULL) {
        MPI_Request told = MPI_REQUEST_NULL;
        check(MPI_Isend(nullptr, 0, MPI_BYTE, (rank_ + ending_distance_) % size_, ending_tag,
                        bodies_, &told));
        endings_told_.push_back(told);
        check(MPI_Irecv(nullptr, 0, MPI_BYTE, (rank_ + size_ - ending_distance_) % size_,
                        ending_tag, bodies_, &ending_));
      }
      int is_done = 0;
      check(MPI_Test(&ending_, &is_done, MPI_STATUS_IGNORE));
      if (is_done == 0) return false;
    }
    return true;
  }

  void cancel_requests() override {
    for (Head& head : posted_) cancel(head.request);
    cancel(ending_);
    for (MPI_Request& request : endings_told_) let_go(request);
    for (auto& [sender, queue] : arrivals_) {
      for (Transfer& each : queue) std::ranges::for_each(each.requests, cancel);
    }
    for (auto& [receiver, queue] : sends_) {
      for (Transfer& each : queue) std::ranges::for_each(each.requests, let_go);
    }
  }

 private:
  struct Head {
    std::vector<std::byte> room;
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Status status{};  ///< Once the request is null.
  };
  struct Transfer {
    Packet packet;
    std::shared_ptr<void> ticket{};
    Packet announcement{};
    std::vector<MPI_Request> requests{};
    std::size_t finished = 0;
    int code = MPI_SUCCESS;  ///< The first error.
    bool owes_release = false;

    template <class Start>
    void add(const Start& start) {
      if (code == MPI_SUCCESS) code = start(&requests.emplace_back(MPI_REQUEST_NULL));
    }
  };
  using Queues = std::map<int, std::deque<Transfer>>;

  // The buffers stay for good, since this object does.
  static void let_go(MPI_Request& request) {
    if (request != MPI_REQUEST_NULL) MPI_Request_free(&request);
  }
  static void cancel(MPI_Request& request) {
    if (request == MPI_REQUEST_NULL) return;
    int is_done = 0;
    MPI_Cancel(&request);
    MPI_Test(&request, &is_done, MPI_STATUS_IGNORE);
    let_go(request);
  }

  void post(Head& head) const {
    check(MPI_Irecv(head.room.data(), static_cast<int>(head.room.size()), MPI_BYTE, MPI_ANY_SOURCE,
                    MPI_ANY_TAG, heads_, &head.request));
  }

  template <class IsOver>
  static void advance(Queues& queues, const IsOver& is_over) {
    for (auto at = queues.begin(); at != queues.end();) {
      auto& [address, queue] = *at;
      while (!queue.empty() && is_over(address, queue.front())) queue.pop_front();
      at = queue.empty() ? queues.erase(at) : std::next(at);
    }
  }

  bool test(Transfer& transfer) {
    for (; transfer.finished < transfer.requests.size(); ++transfer.finished) {
      int is_done = 0;
      const int code = MPI_Test(&transfer.requests[transfer.finished], &is_done, MPI_STATUS_IGNORE);
      if (code == MPI_SUCCESS && is_done == 0) return false;
      if (transfer.code == MPI_SUCCESS) transfer.code = code;
      moved_ = true;
    }
    return true;
  }

  // After an error, nothing more passes between the two: the packets would be out of step.
  bool is_sound(int address, int code, Listener& listener) {
    if (code != MPI_SUCCESS && broken_.insert(address).second) {
      listener.lose(address, "could not be reached (" + text_of(code) + ")");
    }
    return !broken_.contains(address);
  }

  static void add_send(Transfer& transfer, std::span<const std::byte> bytes, int to, int tag,
                       MPI_Comm comm) {
    transfer.add([&](MPI_Request* request) {
      return MPI_Isend(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, to, tag, comm,
                       request);
    });
  }

  void add_receive(Transfer& transfer, std::span<std::byte> bytes, int from, int tag) const {
    transfer.add([&](MPI_Request* request) {
      return MPI_Irecv(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, from, tag, bodies_,
                       request);
    });
  }

  [[nodiscard]] Announcement plan(const comm::Outgoing& outgoing) const {
    const std::size_t bytes = outgoing.packet.payload().size();
    Announcement all{bytes, 0, bytes, !outgoing.packet.lent.empty()};
    const bool is_cut =
        eager_limit_ >= smallest_fragment && (!outgoing.is_one_way || bytes <= 4 * eager_limit_);
    if (!is_cut) return all;
    all.fragment = eager_limit_;
    if (announcement_bytes + (bytes % eager_limit_) <= eager_limit_)
      all.included = bytes % eager_limit_;
    return all;
  }

  void post_sends(Listener& listener) {
    for (; !unposted_.empty(); unposted_.pop_front()) {
      const comm::Outgoing& next = unposted_.front();
      if (broken_.contains(next.address)) continue;
      const bool is_whole = next.packet.lent.empty() && next.packet.bytes <= eager_limit_;
      const Announcement head = plan(next);
      Transfer prepared{
          next.packet, next.ticket,
          is_whole ? Packet{} : listener.allocate(announcement_bytes + head.included)};
      prepared.requests.reserve(is_whole ? 1 : 3 + (head.payload_bytes / head.fragment));
      Transfer& send = sends_[next.address].emplace_back(std::move(prepared));
      is_whole ? add_send(send, {send.packet.data.get(), send.packet.bytes}, next.address,
                          whole_tag, heads_)
               : announce_and_send(send, head, next.address);
      is_sound(next.address, send.code, listener);
    }
  }

  void announce_and_send(Transfer& send, const Announcement& head, int to) const {
    std::byte* start = send.announcement.data.get();
    const std::span payload = send.packet.payload();
    std::memcpy(start, &head, sizeof(head));
    std::memcpy(start + sizeof(head), send.packet.data.get(), envelope_bytes);
    std::memcpy(start + announcement_bytes, payload.data(), head.included);
    add_send(send, {start, send.announcement.bytes}, to, announcement_tag, heads_);
    for (std::size_t at = head.included; at < payload.size(); at += head.fragment) {
      add_send(send, payload.subspan(at, std::min(head.fragment, payload.size() - at)), to,
               fragment_tag, bodies_);
    }
    send.owes_release = head.awaits_release;
  }

  bool has_left(int receiver, Transfer& send, Listener& listener) {
    if (!test(send)) return false;
    if (std::exchange(send.owes_release, false)) add_send(send, {}, receiver, release_tag, bodies_);
    if (!test(send)) return false;
    is_sound(receiver, send.code, listener);
    return true;
  }

  // Receives match in the order in which they were posted. Looking for a second would delay the
  // first by a system call.
  void take_head(Listener& listener) {
    Head& head = posted_[oldest_];
    int is_done = 1;
    if (head.request != MPI_REQUEST_NULL) {
      head.status.MPI_ERROR = MPI_Test(&head.request, &is_done, &head.status);
    }
    if (head.status.MPI_ERROR == MPI_SUCCESS && is_done == 0) return;
    if (is_sound(head.status.MPI_SOURCE, head.status.MPI_ERROR, listener)) read(head, listener);
    post(head);
    oldest_ = (oldest_ + 1) % posted_.size();
    moved_ = true;
  }

  void read(const Head& head, Listener& listener) {
    const int sender = head.status.MPI_SOURCE;
    int received = 0;
    MPI_Get_count(&head.status, MPI_BYTE, &received);
    Announcement rest{static_cast<std::size_t>(received) - envelope_bytes, 0, 1, false};
    rest.included = rest.payload_bytes;
    const std::byte* start = head.room.data();
    if (head.status.MPI_TAG == announcement_tag) {
      std::memcpy(&rest, start, sizeof(rest));
      start += sizeof(rest);
    }
    Transfer prepared{listener.allocate(envelope_bytes + rest.payload_bytes)};
    std::memcpy(prepared.packet.data.get(), start, envelope_bytes + rest.included);
    if (head.status.MPI_TAG == whole_tag && !arrivals_.contains(sender)) {
      return listener.deliver(sender, std::move(prepared.packet));
    }
    prepared.requests.reserve(2 + ((rest.payload_bytes - rest.included) / rest.fragment));
    Transfer& arrival = arrivals_[sender].emplace_back(std::move(prepared));
    const std::span payload(arrival.packet.data.get() + envelope_bytes, rest.payload_bytes);
    for (std::size_t at = rest.included; at < payload.size(); at += rest.fragment) {
      add_receive(arrival, payload.subspan(at, std::min(rest.fragment, payload.size() - at)),
                  sender, fragment_tag);
    }
    if (rest.awaits_release) add_receive(arrival, {}, sender, release_tag);
    is_sound(sender, arrival.code, listener);
  }

  bool has_arrived(int sender, Transfer& arrival, Listener& listener) {
    if (!test(arrival)) return false;
    if (is_sound(sender, arrival.code, listener)) listener.deliver(sender, arrival.packet);
    return true;
  }

  Connection connection_;
  MPI_Comm heads_ = MPI_COMM_NULL;
  MPI_Comm bodies_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 1;
  std::size_t eager_limit_ = 0;
  std::array<Head, posted_receives> posted_;
  std::size_t oldest_ = 0;
  std::deque<comm::Outgoing> unposted_;
  Queues sends_;
  Queues arrivals_;
  std::set<int> broken_;
  bool moved_ = false;

  int ending_distance_ = 1;
  MPI_Request ending_ = MPI_REQUEST_NULL;
  std::vector<MPI_Request> endings_told_;
};

}  // namespace

std::shared_ptr<Transport> make_transport(MPI_Comm original, Connection connection) {
  return std::make_shared<MpiTransport>(original, std::move(connection));
}

}  // namespace shoal::mpi
