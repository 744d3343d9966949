#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "sched/costs.h"
#include "sched/lane.h"

namespace shoal::sched {

/// How a worker has spent a stretch of time in which it had work.
struct CpuUse {
  double watched = 0;  ///< The seconds that these are of.
  double used = 0;     ///< On a CPU, by all its threads and by children that have ended.
  double denied = 0;   ///< Ready to run, but without a CPU.
};

/// A machine's workers, which follow those of the one before.
struct Node {
  std::string name;
  std::size_t workers = 0;
};

/// What the parent has done for a map. It goes on after the last result has come.
struct Traffic {
  std::atomic<std::uint64_t> bytes_sent{0};
  std::atomic<std::uint64_t> bytes_received{0};
  std::atomic<std::uint64_t> bytes_between_nodes{0};
  std::atomic<double> pickling{0};  ///< Of items and of results.
  std::atomic<double> reading{0};   ///< In the iterator that makes the items.
};

/// A worker's times for one item, in seconds of a clock that all workers share.
struct Lap {
  std::uint64_t index = 0;
  double since = 0;  ///< When the chunk began, or its last lap was done.
  double start = 0;  ///< Of the function.
  double busy = 0;   ///< In the function.
  double done = 0;   ///< When the result was packed.
  /// Items just before this one that were too short to time, and an estimate for each.
  std::uint32_t skipped = 0;
  float skipped_cost = 0;
  CpuUse cpu{};  ///< Since an earlier lap, or nothing.
  bool opens_chunk = false;
  bool closes_chunk = false;  ///< A chunk whose rest is stolen may never say so.

  [[nodiscard]] double skipped_busy() const { return skipped * static_cast<double>(skipped_cost); }
};

std::size_t count_workers(const std::vector<Node>& nodes);
std::size_t node_of(const std::vector<Node>& nodes, std::size_t worker);

/// What a real map did, in bounded memory.
class RunLog {
 public:
  RunLog(std::string name, std::shared_ptr<const std::vector<Node>> nodes,
         std::optional<std::uint64_t> chunksize, double start);

  void add(std::size_t worker, const Lap& lap);
  /// Without `items`, it has those that were reached.
  void finish(std::optional<std::uint64_t> items, double now);
  /// Like finish(), for a copy of the log of a map that goes on.
  void interrupt(double now);

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] std::optional<std::uint64_t> chunksize() const { return chunksize_; }
  [[nodiscard]] const std::vector<Lane>& lanes() const { return lanes_; }
  [[nodiscard]] const std::vector<Node>& nodes() const { return *nodes_; }
  /// By worker.
  [[nodiscard]] const std::vector<CpuUse>& cpu() const { return cpu_; }
  [[nodiscard]] const std::shared_ptr<Traffic>& traffic() const { return traffic_; }
  [[nodiscard]] bool is_running() const { return is_running_; }
  [[nodiscard]] const Totals& totals() const { return totals_; }

  /// In a long map, all but the slowest items get the mean of their neighbourhood. An item without
  /// a lap costs nothing.
  [[nodiscard]] Costs costs() const;
  /// That of the items' own times, which the means would hide.
  [[nodiscard]] double variation() const;

 private:
  void add_cost(ItemCost item);
  void add_to_bins(std::uint64_t begin, std::uint64_t end, double each);
  void widen_bins_for(std::uint64_t items);

  std::string name_;
  std::optional<std::uint64_t> chunksize_;
  double start_;
  std::shared_ptr<const std::vector<Node>> nodes_;
  std::vector<Lane> lanes_;
  std::vector<CpuUse> cpu_;
  std::shared_ptr<Traffic> traffic_ = std::make_shared<Traffic>();
  bool is_running_ = false;
  Totals totals_;
  std::uint64_t items_ = 0;
  std::uint64_t last_opening_ = 0;  ///< The highest index with which a chunk began.

  std::vector<ItemCost> slowest_;  ///< A heap, with the quickest of them on top.
  std::vector<double> bins_;       ///< The sums of all other items.
  std::uint64_t bin_width_ = 1;
  double sum_ = 0;
  double sum_of_squares_ = 0;
};

}  // namespace shoal::sched
