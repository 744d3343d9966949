#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "comm/core/failure.h"
#include "comm/core/signature.h"
#include "comm/core/standby.h"
#include "comm/deadlock/notice.h"
#include "os/wait.h"

// What the members of a group keep in shared memory. Zeroed memory is the initial state of all of
// it, and none of it holds a pointer or a lock. Ranks are local ranks here, except in a failure.
namespace shoal::comm {

/// Joining compares it. Raise it with any change to these layouts or to the algorithms' protocol.
inline constexpr std::uint32_t layout_version = 4;

/// Of one group on one node.
inline constexpr int max_ranks = 1024;

/// Flags lie this far apart, because CPUs fetch 64-byte lines in pairs.
inline constexpr std::size_t line = 128;

/// A rank stages a call through this many windows in turn. The next call uses a second set.
inline constexpr std::size_t window_count = 4;
inline constexpr std::size_t window_bytes = std::size_t{512} * 1024;

/// Exchanges use this many headers in turn, and steps as many counts.
inline constexpr std::size_t slot_count = 4;

/// Each slot also has a window of this size, for a root that does not wait for its readers.
inline constexpr std::size_t slot_window_bytes = std::size_t{64} * 1024;

/// Each rank brings so many blocks, in which the pieces of large messages travel.
inline constexpr std::size_t block_count = 32;
inline constexpr std::size_t block_bytes = std::size_t{32} * 1024;

/// A count that one rank raises and others read.
struct alignas(line) Counter {
  std::atomic<std::uint64_t> value;
};

/// One per group.
struct alignas(line) Control {
  os::Bell bell;                            ///< Rung when all ranks have reached a flag.
  std::atomic<std::int32_t> failed_member;  ///< One more than the rank that holds the first cause.
  std::atomic<std::uint32_t> anyone_left;
  std::uint64_t nonce;  ///< Random, and set by rank 0 before it hands the memory out.
  /// The last exchange from which a root has gone on, times max_ranks, plus that root.
  Counter gone_on;
};

/// Opens one exchange of a call, for a rank or for all ranks below a junction.
struct alignas(line) Header {
  /// In a junction's flag, below the number of the exchange.
  enum Difference : std::uint8_t { calls_differ = 1, keys_differ = 2 };
  static constexpr unsigned difference_bits = 2;

  std::atomic<std::uint64_t> flag;
  Fingerprint fingerprint;
  std::array<std::byte, 32> payload;  ///< The smallest inputs, or where a large one lies.
};

/// Of a call that has any, to describe a mismatch.
struct alignas(line) Extents {
  std::uint64_t count;
  decltype(Description::extents) first;
};

/// Where the branches of the tree meet. The last rank to arrive goes on for all below.
struct Junction {
  alignas(line) std::array<std::atomic<std::uint32_t>, slot_count> opened;
  std::array<std::atomic<std::uint32_t>, slot_count> stepped;
  std::array<Header, slot_count> headers;
  Counter steps;  ///< At the top: what all ranks have reached.
};

/// The flags that lie in a rank's own pages.
struct Home {
  std::array<Header, slot_count> headers;
  std::array<Extents, slot_count> extents;
  Counter steps;
  Counter climbed;  ///< Under a tree: the last exchange for which it has done its part.
  Counter finished_calls;
  std::array<Counter, block_count> busy_blocks;
  Junction junction;  ///< The one that this rank houses, if any.
  alignas(line) os::Bell mail_bell;
  alignas(line) StandbyFlag for_collectives;
  alignas(line) StandbyFlag for_messages;
};

/// One per rank. Others read it only while they sleep or fail, or for large messages.
struct alignas(line) Member {
  std::atomic<std::int32_t> pid;  ///< Set by rank 0 as the member arrives.
  std::atomic<bool> has_mapped;   ///< It has mapped this memory, and will make the first call.
  std::atomic<bool> is_ending;    ///< It is about to leave or to exit.
  std::atomic<std::uint32_t> has_left;
  /// Set before `is_ending`: a broadcast of which it, as the root, will never hear the outcome.
  std::atomic<std::uint64_t> unheard_exchange;
  std::atomic<std::uint64_t> unheard_call;
  std::uint64_t nonce_address;  ///< Where Control::nonce lies in its process.

  FailureKind failure_kind;  ///< Written at most once, before Control::failed_member.
  std::int32_t failure_rank;
  std::uint64_t failure_call;
  std::array<char, 1992> failure_message;
};

static_assert(std::atomic<std::uint64_t>::is_always_lock_free);
static_assert(sizeof(Fingerprint) == 24 && offsetof(Header, payload) == 32);
static_assert(sizeof(Control) == 2 * line && sizeof(Header) == line && sizeof(Counter) == line);
static_assert(sizeof(Member) == 16 * line && sizeof(Home) == 52 * line);
static_assert(sizeof(Notices) == 256 * line);

}  // namespace shoal::comm
