#pragma once

#include <atomic>
#include <cstdint>
#include <limits>
#include <vector>

#include "pool/parent/job_log.h"
#include "pool/parent/results.h"
#include "pool/parent/snapshots.h"
#include "sched/read_ahead.h"

namespace shoal::pool {

inline constexpr std::uint64_t unbounded = std::numeric_limits<std::uint64_t>::max();

struct JobOptions {
  std::uint64_t chunk = 0;  ///< Zero for adaptive.
  bool is_map = true;       ///< Rather than a single call.
  bool is_prompt = false;   ///< Whether each result is wanted as soon as it exists.
  bool is_ordered = true;   ///< Whether results are used by their index, rather than as they come.
  bool fails_fast = false;  ///< Whether the first item that fails ends the job.
  bool is_bounded = false;  ///< Whether items wait for earlier results to be used.
  std::uint64_t bound = 0;  ///< How many may be ahead. Zero leaves that to sched::ReadAhead.
  /// Its items may run on other nodes for as long as this is there, and false.
  std::shared_ptr<const std::atomic<bool>> stays_here{};
};

/// What a job needs to cross between nodes.
struct Abroad {
  double opened_at = os::now();
  Snapshots::Taken snapshots{};
  std::uint64_t assigned = 0;      ///< Tasks that other nodes hold.
  std::vector<WorkersLap> laps{};  ///< On such a node: those that it has yet to report.
};

/// One call of a pool: a function, its items and their results. The dispatcher's mutex guards it.
struct Job {
  std::uint64_t id = 0;
  JobOptions options;
  ArenaRef function{};
  std::vector<Hold> holds;

  std::uint64_t submitted = 0;  ///< Items.
  std::uint64_t tasks = 0;  ///< In the queue, in a worker or parked. A pack counts as its items.
  std::uint64_t first_ticket = 0;
  std::uint64_t end_ticket = 0;
  bool is_sealed = false;  ///< No more items will come.
  bool is_abandoned = false;
  bool is_watched = false;
  bool has_failed = false;
  bool is_awaited = false;
  bool has_tiny_items = false;  ///< Of late.

  sched::ReadAhead read_ahead;
  std::uint64_t queued_until = 0;         ///< No task from this index on waits in the queue.
  std::uint64_t parked_from = unbounded;  ///< The index of its first parked task.
  std::atomic<std::uint64_t> used{0};
  std::atomic<std::uint64_t> used_worth_telling{0};

  std::unique_ptr<Abroad> abroad;  ///< If it may run on other nodes, or has come from one.
  JobLog job_log;
  Results results;
  std::atomic<bool> is_over{false};  ///< No more results will come.
  /// While it has no items, and its caller may yet be interrupted without cancelling it.
  std::atomic<bool> is_tentative{false};
  std::atomic<bool> has_news{false};
  std::atomic<bool> is_long{false};  ///< If so, polling for it would take a CPU from the workers.
  std::atomic<std::uint32_t> takes{0};  ///< How often its results were taken.
  os::Bell bell;
};

// Acquire: pairs with the release in Dispatcher::mark_over(), for a thread without the mutex.
inline bool is_over(const Job& job) { return job.is_over.load(std::memory_order_acquire); }

}  // namespace shoal::pool
