#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "comm/core/completion.h"
#include "comm/core/view.h"
#include "comm/messages/pipe.h"
#include "comm/net/group_link.h"
#include "comm/shm/health.h"

namespace shoal::comm {

/// A message of up to this many bytes is sent without waiting for its receive.
inline constexpr std::size_t buffered_bytes = 4096;

/// One side of a message.
struct Message {
  enum class Side : std::uint8_t { send, recv };

  Side side;
  View data;
  int peer;  ///< For a receive, may be any_source.
  int tag;
  Shape shape{};
  /// A receive also takes a shorter message, and any dtype if one of the two sides is uint8.
  bool is_buffer = false;
  /// If not, its timeout runs only once a thread waits for it.
  bool is_timed = true;
};

/// A send or receive that has been posted.
struct Transfer : Completion {
  Transfer(Message posted, Timeouts timeouts) : message(std::move(posted)), deadline(timeouts) {}

  Message message;  ///< Once a receive is matched, `peer` is its sender.
  std::uint64_t id = 0;
  std::size_t moved = 0;

  Deadline deadline;
  std::optional<os::Clock::time_point> idle_since;  ///< Set by checks, and cleared by progress.
};

using TransferPtr = std::shared_ptr<Transfer>;

/// Such as `recv from rank 1 with tag 0 on group "world"`.
std::string describe(const Message& message, const std::string& group);

/// Matches sends with receives and moves their bytes. It never waits, and is not thread-safe.
///
/// Every pair of ranks has a pipe. A small message travels whole. A large one is
/// offered, accepted once its receive is posted, and then sent in pieces. A rank empties the pipe
/// of any peer that it has business with, and keeps early messages in its own memory, so that no
/// message can block another.
class Matcher {
 public:
  /// `group_link` is null in a group on one node.
  Matcher(const Segment& segment, Health& health, const GroupLink* group_link);

  void post(const TransferPtr& transfer);

  /// Does what can be done now, reading all that peers had written. Returns whether anything moved.
  bool advance();

  /// Takes back a transfer that its peer cannot know of yet. Returns false if it is too late.
  bool withdraw(const TransferPtr& transfer);

  [[nodiscard]] std::vector<TransferPtr> unfinished() const;

  /// Ends every unfinished transfer with `error`.
  void fail_all(const std::exception_ptr& error);

  [[nodiscard]] bool idle() const { return unfinished_ == 0; }

 private:
  struct Link {
    std::unique_ptr<Pipe> pipe;
    std::list<TransferPtr> unannounced{};  ///< Sends, in order.
    std::map<std::uint64_t, TransferPtr> offered{};
    std::list<TransferPtr> sending{};
    std::list<std::uint64_t> to_accept{};
    std::map<std::uint64_t, TransferPtr> receiving{};
    std::size_t unfinished = 0;
  };

  struct Early {
    int source;
    Frame frame;
    std::vector<std::byte> payload;
  };

  std::size_t& tally(int peer);
  void finish(Transfer& transfer);
  bool bind(Transfer& receive, int source, const Frame& frame);
  void accept(const TransferPtr& receive, const Frame& offer);
  bool read_from(int peer);
  void read_message(int peer, const Frame& frame);
  void read_piece(Link& link, const Frame& frame);
  bool write_to(int peer);
  bool announce(Link& link);
  bool write_piece(Link& link);

  const RankMap& rank_map_;
  Health& health_;
  std::vector<Link> links_;
  std::list<TransferPtr> unmatched_;  ///< Receives, in order.
  std::list<Early> early_;            ///< Messages that no receive has asked for, in order.
  std::size_t unfinished_ = 0;
  std::size_t from_anyone_ = 0;
  std::uint64_t next_id_ = 0;
  int first_peer_ = 0;
  bool mismatched_ = false;
};

}  // namespace shoal::comm
