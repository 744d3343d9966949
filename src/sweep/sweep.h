#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "sweep/load_runner.h"

// The experiment of `shoal sweep`: complex conjugation, by size and by the number of processes.
namespace shoal::sweep {

/// Either a large array is cut into tiles of each size, or whole arrays have those sizes.
enum class Varied : std::uint8_t { tile, array };

/// Either each process has an array of the given size, or they share one.
enum class Scaling : std::uint8_t { weak, strong };

struct Row {
  Varied varied;
  Scaling scaling;
  std::uint64_t size;
  Load load;
  Sample sample{};

  /// For one pass over the array.
  [[nodiscard]] double seconds() const {
    return static_cast<double>(load.array_bytes) / sample.speed;
  }
  /// The bytes of input per second, of all processes.
  [[nodiscard]] double throughput() const { return sample.speed * load.processes; }
};

struct SweepOptions {
  std::vector<int> processes{};  ///< Without any, from one to `cpus`.
  std::optional<std::uint64_t> array_bytes{};
  os::Seconds duration{30};
};

struct Sweep {
  std::vector<int> processes;  ///< Rising.
  std::uint64_t array_bytes;
  std::uint64_t
      held_bytes;  ///< Of each process's input. With all of them, the memory's limit is measured.
  std::vector<Row> rows;

  int rounds = 0;
  double memory_limit = 0;                   ///< The most bytes per second that were read.
  std::map<int, double> compute_slowdown{};  ///< By the number of processes.
};

/// Chooses rows that need at most half of the `memory`. Throws std::invalid_argument if the options
/// ask for more, or make no sense.
Sweep plan_sweep(const SweepOptions& options, const os::Topology& topology, int cpus,
                 std::uint64_t memory);

/// Fills in the medians of as many rounds as fit `duration`, and at least one. `progress` gets the
/// share that is done.
void run_sweep(Sweep& sweep, const os::Topology& topology, os::Seconds duration,
               const std::function<void(double)>& progress);

/// The last step of that: fills in the results from what was measured for each load.
void summarise(Sweep& sweep, os::FunctionRef<Sample(const Load&)> median);

struct Advice {
  std::uint64_t tile_bytes;
  int processes;
};

/// For one array and a reused output: the fewest processes that come within 5% of the best, and
/// their largest tile that does about as well and leaves room in the cache for temporaries.
Advice advise(const Sweep& sweep, const os::Topology& topology);

}  // namespace shoal::sweep
