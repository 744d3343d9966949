#include "pool/shared/queue.h"

#include <algorithm>
#include <utility>

#include "sched/chunks.h"

namespace shoal::pool {
namespace {

// Covers the parent's turn-around between one call and the next.
constexpr os::Seconds lookout_time{200e-6};

}  // namespace

void Publisher::publish() {
  Header& header = segment_.header();
  // Release: pairs with the acquire in take_chunk(), so that no claim comes too early and fails.
  header.tail.store(tail_, std::memory_order_release);
  if (!header.work.has_sleepers()) return;
  // Acquire: a lookout that has taken a chunk has also stepped down.
  std::uint64_t waiting = tail_ - header.head.load(std::memory_order_acquire);
  if (waiting > 0 && header.lookout.load(std::memory_order_relaxed) != 0) --waiting;
  if (waiting > 0)
    header.work.wake(static_cast<int>(std::min<std::uint64_t>(waiting, most_workers)));
}

bool Publisher::withdraw(std::uint64_t ticket) const {
  return try_claim(segment_.cell(ticket), ticket, withdrawn);
}

std::optional<int> Publisher::claimant(std::uint64_t ticket) const {
  const std::uint64_t by =
      segment_.cell(ticket).claim.load(std::memory_order_relaxed) - claim_of(ticket, 0);
  return by >= first_worker ? std::optional(static_cast<int>(by - first_worker)) : std::nullopt;
}

bool Publisher::is_all_taken() const {
  return segment_.header().head.load(std::memory_order_relaxed) >= tail_;
}

bool Publisher::take_queued(os::FunctionRef<bool(std::uint64_t)> visit) const {
  auto& head = segment_.header().head;
  std::uint64_t seen = head.load(std::memory_order_acquire);
  const std::uint64_t tail = segment_.header().tail.load(std::memory_order_relaxed);
  std::uint64_t ticket = seen;
  while (ticket < tail && visit(ticket)) ++ticket;
  while (seen < ticket && !head.compare_exchange_weak(seen, ticket, std::memory_order_acq_rel)) {
  }
  return ticket >= tail;
}

void Publisher::visit_chunks(os::FunctionRef<bool(std::uint64_t)> visit) const {
  for (int worker = 0; worker < segment_.workers(); ++worker) {
    const Slot& slot = segment_.slot(worker);
    const std::uint64_t end = slot.end.load(std::memory_order_acquire);
    for (std::uint64_t ticket = slot.next.load(std::memory_order_acquire); ticket < end; ++ticket) {
      if (!visit(ticket)) return;
    }
  }
}

std::optional<std::uint64_t> Publisher::pack_of(int worker) const {
  const std::uint64_t state = segment_.slot(worker).pack.load(std::memory_order_relaxed);
  return state != 0 ? std::optional(state >> pack_bits) : std::nullopt;
}

std::optional<std::uint32_t> Publisher::cut_pack(int worker, std::uint64_t ticket) const {
  auto& pack = segment_.slot(worker).pack;
  std::uint64_t state = pack.load(std::memory_order_relaxed);
  while (state != 0 && state >> pack_bits == ticket) {
    if (pack.compare_exchange_weak(state, 0, std::memory_order_acquire,
                                   std::memory_order_relaxed)) {
      return static_cast<std::uint32_t>(state - pack_state(ticket, 0));
    }
  }
  return std::nullopt;
}

Claimer::Claimer(const Segment& segment, int worker)
    : segment_(segment), worker_(worker), slot_(segment.slot(worker)) {}

// Release: pairs with the acquires in fullest(). A thief never sees a new end with an old start.
void Claimer::hold(std::uint64_t begin, std::uint64_t end) {
  slot_.end.store(0, std::memory_order_relaxed);
  slot_.next.store(begin, std::memory_order_release);
  slot_.end.store(end, std::memory_order_release);
}

bool Claimer::take_chunk(os::FunctionRef<std::uint64_t(std::uint64_t, std::uint64_t)> size) {
  Header& header = segment_.header();
  const auto job_at = [&](std::uint64_t ticket) {
    return segment_.cell(ticket).job.load(std::memory_order_relaxed);
  };
  std::uint64_t head = header.head.load(std::memory_order_acquire);
  for (;;) {
    const std::uint64_t tail = header.tail.load(std::memory_order_acquire);
    if (head >= tail) return false;
    const std::uint64_t job = job_at(head);
    std::uint64_t count = size(job, tail - head);
    while (count > 1 && job_at(head + count - 1) != job) count /= 2;
    hold(head, head + count);
    // Whoever sees the new head also sees the chunk in this slot.
    if (header.head.compare_exchange_weak(head, head + count, std::memory_order_acq_rel)) {
      return true;
    }
  }
}

Claimer::Victim Claimer::fullest() const {
  Victim best;
  for (int worker = 0; worker < segment_.workers(); ++worker) {
    Slot& slot = segment_.slot(worker);
    const std::uint64_t end = slot.end.load(std::memory_order_acquire);
    const std::uint64_t next = slot.next.load(std::memory_order_acquire);
    if (worker != worker_ && end > next + best.left) best = {&slot, end, end - next};
  }
  return best;
}

bool Claimer::steal_chunk() {
  for (Victim victim = fullest(); victim.left > 0; victim = fullest()) {
    const std::uint64_t begin = victim.end - sched::stolen_share(victim.left);
    hold(begin, victim.end);
    if (victim.slot->end.compare_exchange_strong(victim.end, begin, std::memory_order_acq_rel)) {
      // A worker that looked at both slots during the move may have gone to sleep.
      os::Bell& work = segment_.header().work;
      if (victim.left > 1 && work.has_sleepers()) work.wake(1);
      return true;
    }
  }
  return false;
}

bool Claimer::has_queued() const {
  const Header& header = segment_.header();
  return header.head.load(std::memory_order_acquire) < header.tail.load(std::memory_order_acquire);
}

void Claimer::wait(os::Seconds timeout, os::FunctionRef<bool()> has_chores) {
  Header& header = segment_.header();
  const auto is_called = [&] { return has_queued() || segment_.is_stopping(); };
  std::int32_t nobody = 0;
  if (std::exchange(has_worked_, false) &&
      header.lookout.compare_exchange_strong(nobody, worker_ + 1, std::memory_order_relaxed)) {
    const bool found = os::yield_until(is_called, lookout_time);
    header.lookout.store(0, std::memory_order_relaxed);
    // Pairs with the fence in publish(): that sees no lookout, or this worker sees the new tickets.
    std::atomic_thread_fence(std::memory_order_seq_cst);
    if (found) return;
  }
  header.work.sleep_unless([&] { return is_called() || fullest().left > 0 || has_chores(); },
                           timeout);
}

}  // namespace shoal::pool
