#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "comm/core/failure.h"
#include "comm/net/packet.h"
#include "comm/net/poll_backoff.h"
#include "os/wait.h"

namespace shoal::comm {

/// This process's end of a Transport, shared by all groups on it. It sorts arriving packets by
/// group, sender and kind, and answers peers that ask whether a group is still there. Thread-safe.
class Router final : Transport::Listener {
 public:
  /// `labels` has one per address, equal for those that share a node. `key` is random, and the same
  /// on all.
  Router(std::shared_ptr<Transport> transport, int address, std::vector<std::uint64_t> labels,
         std::string key);
  Router(const Router&) = delete;
  Router& operator=(const Router&) = delete;
  ~Router() { shut(); }

  [[nodiscard]] int address() const { return address_; }
  [[nodiscard]] const std::vector<std::uint64_t>& labels() const { return labels_; }
  [[nodiscard]] const std::string& key() const { return key_; }
  [[nodiscard]] bool takes_loans() const { return takes_loans_; }

  // For groups. Members derive the same `wanted`, and get the same id.

  /// Until close(), `bell` rings for each packet, and `state` hears of failures on other nodes.
  std::uint64_t open(std::uint64_t wanted, GroupState& state, os::Bell& bell);
  void close(std::uint64_t group);
  /// For a member that fails before open(), so that its next attempt gets the others' id.
  void forgo(std::uint64_t wanted);
  void send(Outgoing outgoing);
  std::optional<Packet> try_take(std::uint64_t group, int address, PacketKind kind);
  void tell(std::uint64_t group, int address, const Failure& failure);

  /// How the peer has gone, if it has. All that it sent has then arrived. Call it now and then: it
  /// also asks the peer.
  std::optional<std::string> departure(std::uint64_t group, int address);

  /// Returns how long a waiting thread may sleep before it calls this again.
  os::Seconds poll();

  // For whoever owns the network.

  /// Starts a thread that polls when nobody else does.
  void start_pump();
  /// For a network with threads of its own.
  void receive(int address, Packet packet);
  /// Such a network rings it when it has dropped a ticket.
  [[nodiscard]] os::Bell& ticket_bell() { return ticket_bell_; }
  void report_lost(int address, const std::string& how);

  /// Whether it has had groups, and has none now.
  [[nodiscard]] bool is_abandoned() const;
  [[nodiscard]] bool has_seen_failure() const;
  /// For one that no group has seen. The network then ends without waiting long for anybody.
  void note_failure();
  /// From now on, peers that ask are told that this process has left all groups.
  void retire();
  /// Those that have been sent anything.
  [[nodiscard]] std::vector<int> contacts() const;
  /// Returns true once these have received all that was sent to them, or are lost. Returns false
  /// after `timeout`.
  bool confirm(const std::vector<int>& addresses, os::Seconds timeout) {
    return ask(addresses, PacketKind::ping, timeout);
  }
  /// Retires, tells all processes so, and waits for them like confirm().
  void take_leave(os::Seconds timeout);
  /// Ends all use of the network.
  void shut();
  [[nodiscard]] bool is_shut() const;

 private:
  struct Inbox {
    GroupState* state = nullptr;  ///< Null until it is opened. Packets may come before that.
    os::Bell* bell = nullptr;
    std::map<std::pair<int, PacketKind>, std::deque<Packet>> queues;
    std::map<int, os::Clock::time_point> asked;
    std::set<int> gone;
    std::optional<Failure> early_failure;
  };
  struct Loss {
    std::string how;
    os::Clock::time_point when = os::Clock::now();
  };

  Packet allocate(std::size_t bytes) override { return allocate_packet(bytes); }
  void deliver(int address, Packet packet) override;
  void lose(int address, const std::string& how) override;
  [[nodiscard]] std::uint64_t free_id(std::uint64_t wanted) const;
  bool ask(const std::vector<int>& addresses, PacketKind kind, os::Seconds timeout);
  void answer(std::uint64_t group, int address);
  void post(Outgoing outgoing);
  bool poll_locked();
  void pump();

  int address_;
  std::vector<std::uint64_t> labels_;
  std::string key_;
  bool needs_polls_;
  bool takes_loans_;
  os::Bell pump_bell_;
  os::Bell answer_bell_;
  os::Bell ticket_bell_;
  std::once_flag shut_once_;

  mutable std::mutex mutex_;  ///< Guards all that follows, and every call of the network.
  std::shared_ptr<Transport> transport_;
  std::map<std::uint64_t, Inbox> inboxes_;
  std::map<std::uint64_t, std::unique_ptr<Failure>> closed_;  ///< With the cause, if it broke.
  std::map<int, Loss> lost_;
  std::set<int> parted_;  ///< Those that have taken their leave, or are lost.
  std::set<int> contacts_;
  std::set<int> unconfirmed_;
  PollBackoff backoff_{os::Clock::now()};
  bool is_retired_ = false;
  bool has_seen_failure_ = false;
  std::thread pump_;
};

}  // namespace shoal::comm
