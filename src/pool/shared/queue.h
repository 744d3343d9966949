#pragma once

#include <cstdint>
#include <optional>

#include "os/function_ref.h"
#include "os/hints.h"
#include "pool/shared/segment.h"

// The queue of tasks. The parent publishes each under a new ticket, and a task runs only in the
// worker that claims its ticket by compare-and-swap.
//
// A chunk is just a range of tickets to try, so it does no harm if two workers hold the same one.
// A worker writes a range into its slot before it takes that from the queue or from a victim. So
// wherever it is killed, every unclaimed ticket is still in the queue or in a slot.
//
// A cell of its own costs a tiny item more than its work, so such items share one as a pack. The
// worker then claims each item in its own slot, which stays in its cache. Should one of them take
// long, the parent cuts the pack there, and queues the rest as single items.
namespace shoal::pool {

// The low bits of a cell's claim are one of these, or `first_worker` plus the worker.
inline constexpr std::uint64_t unclaimed = 1;
inline constexpr std::uint64_t withdrawn = 2;
inline constexpr std::uint64_t first_worker = 3;
inline constexpr unsigned claimant_bits = 16;
static_assert(first_worker + most_workers < 1U << claimant_bits);

inline constexpr std::uint64_t cells_ahead = 8;

inline constexpr std::uint32_t largest_pack = 64;
inline constexpr unsigned pack_bits = 8;
static_assert(largest_pack < 1U << pack_bits);

inline std::uint64_t pack_state(std::uint64_t ticket, std::uint32_t begun) {
  return (ticket << pack_bits) | begun;
}

inline std::uint64_t claim_of(std::uint64_t ticket, std::uint64_t by) {
  return (ticket << claimant_bits) | by;
}

inline bool try_claim(Cell& cell, std::uint64_t ticket, std::uint64_t by) {
  std::uint64_t expected = claim_of(ticket, unclaimed);
  // Acquire: pairs with the release in put().
  return cell.claim.compare_exchange_strong(expected, claim_of(ticket, by),
                                            std::memory_order_acquire, std::memory_order_relaxed);
}

/// The parent's end. One thread at a time may use it.
class Publisher {
 public:
  explicit Publisher(const Segment& segment) : segment_(segment) {}

  [[nodiscard]] std::uint64_t next_ticket() const { return tail_; }
  /// Passes over a ticket whose cell is still in use.
  void skip() { ++tail_; }
  /// Where to write the task that put() then offers.
  [[nodiscard]] Task& next_task() const { return segment_.cell(tail_).task; }
  void put(std::uint64_t job);
  /// Shows the workers what was put, and wakes as many as it can occupy.
  void publish();

  /// Claims a ticket so that no worker can. Returns false if one has.
  [[nodiscard]] bool withdraw(std::uint64_t ticket) const;
  [[nodiscard]] std::optional<int> claimant(std::uint64_t ticket) const;
  /// Whether every ticket is in some worker's chunk.
  [[nodiscard]] bool is_all_taken() const;

  /// Gives `visit` the queue's tickets in turn, until it returns false. Workers pass over those for
  /// which it has returned true, so it must leave none of them unclaimed. Returns whether that was
  /// all.
  [[nodiscard]] bool take_queued(os::FunctionRef<bool(std::uint64_t)> visit) const;
  /// Like that, for the tickets in workers' chunks.
  void visit_chunks(os::FunctionRef<bool(std::uint64_t)> visit) const;

  /// Of the pack that `worker` has begun last, unless that was cut.
  [[nodiscard]] std::optional<std::uint64_t> pack_of(int worker) const;
  /// Lets `worker` begin no more items of that pack. Returns how many it has begun, or nothing if
  /// it is not at work on it.
  [[nodiscard]] std::optional<std::uint32_t> cut_pack(int worker, std::uint64_t ticket) const;

 private:
  const Segment& segment_;
  std::uint64_t tail_ = 0;
};

/// A worker's end. It begins with the chunk that the slot's last worker left.
class Claimer {
 public:
  Claimer(const Segment& segment, int worker);

  /// Claims the next ticket of this worker's chunk that nobody else has.
  std::optional<std::uint64_t> claim();

  /// Says that this worker begins a pack at `position`. It must have copied the task.
  void begin_pack(std::uint64_t ticket, std::uint32_t position) {
    // Release: pairs with the acquire in cut_pack(), whose caller then changes the task.
    slot_.pack.store(pack_state(ticket, position + 1), std::memory_order_release);
  }
  /// Claims each of its later items. Returns false if the pack was cut.
  bool claim_in_pack(std::uint64_t ticket, std::uint32_t position) {
    std::uint64_t expected = pack_state(ticket, position);
    return slot_.pack.compare_exchange_strong(expected, expected + 1, std::memory_order_relaxed);
  }
  [[nodiscard]] bool is_pack_cut() const { return slot_.pack.load(std::memory_order_relaxed) == 0; }

  [[nodiscard]] bool has_more() const {
    return slot_.next.load(std::memory_order_relaxed) < slot_.end.load(std::memory_order_relaxed);
  }

  /// Takes a new chunk from the queue. `size` gets the first task's job and the tickets that wait.
  bool take_chunk(os::FunctionRef<std::uint64_t(std::uint64_t, std::uint64_t)> size);
  /// Takes the later half of the chunk that has most left.
  bool steal_chunk();

  /// Returns when there may be a chunk to take or steal, the pool stops, a signal comes,
  /// `timeout` passes or `has_chores` holds.
  void wait(os::Seconds timeout, os::FunctionRef<bool()> has_chores);

 private:
  struct Victim {
    Slot* slot = nullptr;
    std::uint64_t end = 0;
    std::uint64_t left = 0;
  };

  [[nodiscard]] Victim fullest() const;
  [[nodiscard]] bool has_queued() const;
  void hold(std::uint64_t begin, std::uint64_t end);

  const Segment& segment_;
  int worker_;
  Slot& slot_;
  bool has_worked_ = false;  ///< Since its last wait.
};

inline void Publisher::put(std::uint64_t job) {
  os::prefetch_to_write(&segment_.cell(tail_ + cells_ahead));
  Cell& cell = segment_.cell(tail_);
  cell.job.store(job, std::memory_order_relaxed);
  cell.claim.store(claim_of(tail_++, unclaimed), std::memory_order_release);
}

inline std::optional<std::uint64_t> Claimer::claim() {
  for (std::uint64_t ticket = slot_.next.load(std::memory_order_relaxed);
       ticket < slot_.end.load(std::memory_order_relaxed); ++ticket) {
    os::prefetch_to_write(&segment_.cell(ticket + cells_ahead));
    const bool is_ours = try_claim(segment_.cell(ticket), ticket,
                                   first_worker + static_cast<std::uint64_t>(worker_));
    // Release: pairs with the acquire in fullest().
    slot_.next.store(ticket + 1, std::memory_order_release);
    if (is_ours) {
      has_worked_ = true;
      return ticket;
    }
  }
  return std::nullopt;
}

}  // namespace shoal::pool
