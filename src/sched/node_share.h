#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

// How a pool's workers, and then its tasks, are divided among nodes.
namespace shoal::sched {

/// In proportion to their `cpus`. The first node gets at least one. By default, one for each CPU.
std::vector<std::uint64_t> divide_workers(std::optional<std::uint64_t> workers,
                                          std::span<const std::uint64_t> cpus);

/// What one node has shown of one kind of task.
class Pace {
 public:
  /// Its workers have spent `seconds` on that many tasks.
  void record(double tasks, double seconds);
  /// Of one task's items or results.
  void record_bytes(std::uint64_t bytes);
  /// Tasks have waited there for so long, so those before them are slower than it had seemed.
  void record_stall(double seconds);

  /// Nothing before the first has ended.
  [[nodiscard]] std::optional<double> task_seconds() const;

  /// How many tasks the node should hold: one for each worker, and as many more as they finish
  /// while the next are on their way. `trip` is the time from a result there to a task in reply.
  [[nodiscard]] std::uint64_t tasks_to_hold(std::uint64_t workers, double trip) const;
  /// How long it can do without messages if it has `held` tasks of a map of that `age`. May be
  /// zero.
  [[nodiscard]] double rest_with(std::uint64_t held, std::uint64_t workers, double age) const;

 private:
  double seen_ = 0;
  double task_seconds_ = 0;
  std::uint64_t recent_bytes_ = 1;  ///< The largest, fading with each later task.
};

/// Tells whether a job's items end faster than the first node could send them anywhere.
class Swiftness {
 public:
  bool is_too_swift(std::uint64_t job, std::uint64_t finished, double now);

 private:
  std::uint64_t job_ = 0;
  std::uint64_t finished_ = 0;
  double since_ = 0;
  bool verdict_ = false;
};

/// How far ahead of need a node is supplied, to cover a trip that is slower than most.
constexpr double lead_for(double trip) { return (2 * trip) + 2e-3; }

/// A change in the items then goes unnoticed for only a small part of the map's time.
constexpr double longest_rest(double age) { return std::min(age / 20, 0.025); }

}  // namespace shoal::sched
