#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "sched/chunks.h"
#include "sched/model/overhead.h"
#include "sched/model/simulation.h"
#include "sched/run_log.h"

namespace shoal::sched {

enum class Policy : std::uint8_t { naive, stdlib, adaptive, fixed };

/// Indexed by Policy.
inline constexpr std::array<std::string_view, 4> policy_names{"naive", "stdlib", "adaptive",
                                                              "fixed"};

struct Chunking {
  Policy policy = Policy::adaptive;
  std::uint64_t size = 0;  ///< Of a fixed one.
};

/// What a user's options ask for. Throws std::invalid_argument if they are wrong or disagree.
Chunking chunking_of(const std::optional<std::string>& policy, std::optional<std::int64_t> size);

/// A job, and the workers that it gets.
struct Workload {
  std::int64_t workers = 1;
  Costs costs{};
  Overhead overhead{};
  double item_bytes = 0;  ///< Of each item's argument and result together.
  std::int64_t factor = stdlib_factor;
};

/// A workload, with what all its schedules share.
class Model {
 public:
  /// Throws std::invalid_argument for a bad workload. `variation` replaces that of its costs.
  explicit Model(Workload workload, std::optional<double> variation = {});

  [[nodiscard]] const Workload& workload() const { return workload_; }
  [[nodiscard]] const Costs& costs() const { return workload_.costs; }
  [[nodiscard]] std::uint64_t workers() const {
    return static_cast<std::uint64_t>(workload_.workers);
  }
  [[nodiscard]] ChunkOverhead chunk_overhead() const;
  [[nodiscard]] double variation() const { return variation_; }
  /// "dense" if the items cost about the same, and else "wide".
  [[nodiscard]] std::string_view spread() const { return is_dense() ? "dense" : "wide"; }
  /// The efficiency of a schedule that takes this long.
  [[nodiscard]] double efficiency(double makespan) const;
  /// The ADE at chunk size 1.
  [[nodiscard]] double finest_ade() const { return finest_ade_; }

  /// Nothing for adaptive chunks.
  [[nodiscard]] std::optional<std::uint64_t> size_for(Chunking chunking) const;
  [[nodiscard]] std::uint64_t recommended_size() const;

 private:
  [[nodiscard]] bool is_dense() const { return variation_ < 0.5; }

  Workload workload_;
  double variation_;
  double finest_ade_ = 1;
};

/// What only a real map has.
struct Measures {
  std::vector<Node> nodes;
  std::vector<CpuUse> cpu;  ///< By worker, and scaled to the time in which it had work.
  bool is_running = false;
  std::uint64_t bytes_sent = 0;
  std::uint64_t bytes_received = 0;
  std::uint64_t bytes_between_nodes = 0;
  double pickling = 0;
  double reading = 0;
};

/// How a job's items were spread over its workers, or would be.
struct Schedule {
  std::shared_ptr<const Model> model;
  std::string name{};  ///< Of the function, if it ran.
  bool is_measured = false;
  Policy policy = Policy::adaptive;
  std::optional<std::uint64_t> chunksize{};
  Totals totals{};  ///< With overhead.
  double ade = 1;
  double pe = 1;
  std::vector<Lane> lanes{};
  Measures measures{};

  [[nodiscard]] double rde() const { return chunksize == 1 ? 1 : ade / model->finest_ade(); }
  [[nodiscard]] std::string_view policy_name() const {
    return policy_names[static_cast<std::size_t>(policy)];
  }
  [[nodiscard]] double busy_share(std::size_t worker) const;
};

Schedule plan(const std::shared_ptr<const Model>& model, Chunking chunking);

/// The plans of the policies that need no size, after `schedule` itself if it is not among them.
std::vector<Schedule> compare(const Schedule& schedule);

/// Its model has the measured costs, and the workers' overhead as a cost per item.
Schedule measured(const RunLog& log);

}  // namespace shoal::sched
