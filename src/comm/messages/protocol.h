#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "comm/core/pull_choice.h"
#include "comm/messages/matcher.h"
#include "comm/messages/shm_pipe.h"
#include "comm/messages/transfer.h"
#include "comm/net/group_link.h"
#include "comm/shm/health.h"

namespace shoal::comm {

/// The part of a receive at `offset` of a shared array that its sender may write to. Only pages
/// that hold nothing else can be taken back while the program goes on using the rest of the array.
Range whole_pages(std::size_t offset, std::size_t bytes);

/// Moves the bytes of a rank's messages. It never waits, and is not thread-safe.
///
/// Every pair of ranks has a pipe. A small message travels whole. A large one is offered, and is
/// done once its receive has answered and its bytes have moved, in one of three ways:
///
/// - In pieces through the pipe, so that both ranks copy at once. Those of a medium message follow
///   the offer without waiting for the answer.
/// - The receiver fetches it: from a shared array, or through the kernel if that is faster.
/// - The sender writes it to the receiver's shared array.
///
/// A rank empties the pipe of any peer that it has business with, and keeps early messages in its
/// own memory, so that no message can block another. sending.cpp and receiving.cpp have the sides.
class Protocol {
 public:
  /// `group_link` is null in a group on one node.
  Protocol(const Segment& segment, Health& health, const GroupLink* group_link);

  /// Returns false unless the message is small, and nothing holds it up.
  bool try_send_whole(const Message& send);

  /// A send starts at once. A receive only takes what has been read already.
  void post(Transfer& transfer);

  /// Does what can be done now, reading all that peers had written. Returns whether anything moved.
  bool advance();

  /// Takes back a transfer that its peer cannot know of yet. Returns false if it is too late.
  bool withdraw(Transfer& transfer);

  /// Ends every unfinished transfer with `error`. The group must be broken.
  void fail_all(const std::exception_ptr& error);

  /// Nudges the peers without whom a message that they know of cannot go on.
  void remind_peers() const;

  [[nodiscard]] bool idle() const { return by_progress_[0].empty() && by_progress_[1].empty(); }
  /// Whether a send waits for room, so that its peer cannot know of it.
  [[nodiscard]] bool is_holding_back() const { return unannounced_ > 0; }

  /// The ranks that unfinished transfers name, and any_source if one is open.
  [[nodiscard]] std::vector<int> peers() const;
  /// Any unfinished transfer, or one with that peer.
  [[nodiscard]] const Transfer* find_unfinished(std::optional<int> peer) const;

  void start_timing(Transfer& transfer);
  /// Sets `idle_since` of all timed transfers, and returns the one with the earliest.
  Transfer* longest_idle(os::Clock::time_point now);

 private:
  struct Link {
    std::unique_ptr<Pipe> pipe;
    int local_rank = -1;  ///< If the peer is on this node.
    bool is_listed = false;
    bool may_be_read = true;  ///< The kernel has not refused that.
    std::size_t unfinished = 0;

    TransferQueue unannounced{};                             ///< Sends, in order.
    std::unordered_map<std::uint64_t, Transfer*> offered{};  ///< Not yet accepted.
    TransferQueue sending{};
    std::size_t bytes_ahead = 0;

    TransferQueue to_answer{};  ///< Receives that have an offer, and those that fetch.
    std::unordered_map<std::uint64_t, Transfer*> receiving{};
    std::unordered_map<std::uint64_t, Matcher::Early*> early_offers{};
  };
  using ByProgress = TransferList<&Transfer::by_progress>;

  /// What is copied directly between two looks at other transfers and at Ctrl-C.
  static constexpr std::size_t direct_step = std::size_t{1} << 20U;

  ByProgress& list_of(const Transfer& transfer) {
    return by_progress_[transfer.message.is_timed ? 1 : 0];
  }
  void count(int peer);
  void discount(int peer);
  void note_progress(Transfer& transfer, std::size_t moved);
  void finish(Transfer& transfer, const std::exception_ptr& error = nullptr);
  bool advance(int peer);
  bool read_from(int peer, Link& link);
  [[nodiscard]] bool is_trusted(const Link& link) const;

  // sending.cpp
  bool send_to(Link& link);
  bool announce(Link& link, Transfer& send);
  bool send_some(Link& link, Transfer& send);
  void read_answer(Link& link, const Frame& frame);

  // receiving.cpp
  void post_receive(Transfer& receive);
  bool bind(Transfer& receive, int source, const Frame& frame);
  void await_rest(Transfer& receive, const Frame& offer, Location location, std::size_t moved);
  void read_message(int peer, Link& link, const Frame& frame);
  void read_progress(Link& link, const Frame& frame);
  bool answer(Link& link, Transfer& receive);
  bool fetch(Link& link, Transfer& receive);
  bool should_pull(const Link& link, Transfer& receive);
  void finish_if_received(Link& link, Transfer& receive);

  const Segment& segment_;
  const RankMap& rank_map_;
  Health& health_;
  BlockPool blocks_;
  std::vector<Link> links_;
  std::vector<int> listed_;  ///< The peers of unfinished transfers, and some that no longer are.
  Matcher matcher_;
  PullChoice pull_choice_;
  std::array<ByProgress, 2> by_progress_;  ///< All unfinished transfers: untimed, and timed.
  std::size_t from_anyone_ = 0;
  std::size_t unannounced_ = 0;
  std::size_t large_sends_ = 0;
  std::uint64_t next_id_ = 0;
  int first_peer_ = 0;
  bool mismatched_ = false;
};

}  // namespace shoal::comm
