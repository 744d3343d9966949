#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <vector>

#include "pool/parent/job_log.h"
#include "pool/parent/results.h"
#include "sched/read_ahead.h"

namespace shoal::pool {

struct JobOptions {
  std::uint64_t chunk = 0;  ///< Zero for adaptive.
  bool is_map = true;       ///< Rather than a single call.
  bool is_prompt = false;   ///< Whether each result is wanted as soon as it exists.
  bool is_bounded = false;  ///< Whether items wait for earlier results to be used.
  std::uint64_t bound = 0;  ///< How many may be ahead. Zero leaves that to sched::ReadAhead.
};

/// One call of a pool: a function, its items and their results. The dispatcher's mutex guards it.
struct Job {
  std::uint64_t id = 0;
  JobOptions options;
  ArenaRef function{};
  std::vector<Hold> holds;

  std::uint64_t submitted = 0;  ///< Items.
  std::uint64_t used = 0;
  std::uint64_t tasks = 0;  ///< In the queue or in a worker.
  std::uint64_t first_ticket = 0;
  std::uint64_t end_ticket = 0;
  bool is_sealed = false;  ///< No more items will come.
  bool is_abandoned = false;
  bool is_watched = false;
  sched::ReadAhead read_ahead;
  std::condition_variable bound_has_moved;

  JobLog job_log;
  Results results;
  std::atomic<bool> is_over{false};  ///< No more results will come.
  std::atomic<bool> has_news{false};
  std::atomic<bool> is_long{false};  ///< If so, polling for it would take a CPU from the workers.
  os::Bell bell;
};

}  // namespace shoal::pool
