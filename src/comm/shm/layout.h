#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "comm/core/failure.h"
#include "comm/core/signature.h"
#include "comm/deadlock/notice.h"
#include "os/wait.h"

// What the members of a group keep in shared memory. Zeroed memory is the initial state of all of
// it, and none of it holds a pointer or a lock. Ranks are local ranks here, except in a failure.
namespace shoal::comm {

/// Joining compares it. Raise it with any change to these layouts or to the algorithms' protocol.
inline constexpr std::uint32_t layout_version = 3;

/// Of one group on one node.
inline constexpr int max_ranks = 1024;

/// Flags lie this far apart, because CPUs fetch 64-byte lines in pairs.
inline constexpr std::size_t line = 128;

/// A rank stages a call through this many windows in turn. The next call uses a second set.
inline constexpr std::size_t window_count = 4;
inline constexpr std::size_t window_bytes = std::size_t{512} * 1024;

/// One per group.
struct alignas(line) Control {
  os::Bell bell;                            ///< Rung when all ranks have reached a flag.
  std::atomic<std::int32_t> failed_member;  ///< One more than the rank that holds the first cause.
  std::atomic<std::uint32_t> anyone_left;
  std::uint64_t nonce;  ///< Random, and set by rank 0 before it hands the memory out.
};

/// Opens one exchange of a call. Each rank has two, which it uses in turn.
struct alignas(line) Header {
  std::atomic<std::uint64_t> exchange;  ///< The flag: the number of the exchange.
  Fingerprint fingerprint;
  std::array<std::byte, 32> payload;  ///< The smallest inputs, or where a large one lies.
};

/// A count that one rank raises and others read.
struct alignas(line) Counter {
  std::atomic<std::uint64_t> value;
};

/// One per rank. Others read it only while they sleep or fail, except for the bell.
struct alignas(line) Member {
  alignas(line) os::Bell mail_bell;

  alignas(line) std::atomic<std::int32_t> pid;  ///< Set by rank 0 as the member arrives.
  std::atomic<bool> has_mapped;  ///< It has mapped this memory, and will make the first call.
  std::atomic<std::uint32_t> has_left;
  std::atomic<std::uint64_t> finished_calls;
  std::uint64_t extent_count;  ///< Of the last call that had any, to describe a mismatch.
  decltype(Description::extents) extents;

  FailureKind failure_kind;  ///< Written at most once, before Control::failed_member.
  std::int32_t failure_rank;
  std::uint64_t failure_call;
  std::array<char, 1768> failure_message;
};

/// The ends of the ring of messages from one rank to another, as counts of bytes.
struct RingEnds {
  Counter written;
  Counter consumed;
};

static_assert(std::atomic<std::uint64_t>::is_always_lock_free);
static_assert(sizeof(Fingerprint) == 24 && offsetof(Header, payload) == 32);
static_assert(sizeof(Control) == line && sizeof(Header) == line && sizeof(Counter) == line);
static_assert(sizeof(Member) == 16 * line && sizeof(RingEnds) == 2 * line);
static_assert(sizeof(Notices) == 256 * line);

}  // namespace shoal::comm
