#pragma once

#include <cstdint>

// How many items a worker takes at a time.
namespace shoal::sched {

inline constexpr std::uint64_t stdlib_factor = 4;

/// How long an adaptive chunk should last. Taking one costs a contended cache line. At this length,
/// a few hundred workers together take one chunk per microsecond.
inline constexpr double budget_seconds = 500e-6;

/// One chunk for each worker, and what that leaves over.
std::uint64_t naive_chunk(std::uint64_t items, std::uint64_t workers);

/// The size that Python's multiprocessing.Pool chooses: at most `factor` chunks for each worker.
std::uint64_t stdlib_chunk(std::uint64_t items, std::uint64_t workers,
                           std::uint64_t factor = stdlib_factor);

/// One worker's sizes for one job. They start at one item, grow until a chunk lasts its time
/// budget, and shrink as the waiting items run out.
class AdaptiveChunks {
 public:
  /// Between 1 and `waiting`, which must not be zero.
  [[nodiscard]] std::uint64_t next(std::uint64_t waiting, std::uint64_t workers) const;

  void record(std::uint64_t items, double seconds);

  bool operator==(const AdaptiveChunks&) const = default;

 private:
  std::uint64_t size_ = 1;
};

/// How many of a chunk's unstarted items an idle worker takes from its end. It rounds up, since the
/// owner may be stuck in a long item.
constexpr std::uint64_t stolen_share(std::uint64_t unstarted) { return (unstarted + 1) / 2; }

}  // namespace shoal::sched
