#pragma once

#include <shoal/pool.h>

#include <compare>
#include <cstdint>
#include <optional>
#include <vector>

#include "os/memory.h"
#include "os/topology.h"

namespace shoal::sweep {

enum class Kernel : std::uint8_t {
  reused,   ///< Conjugates each tile into the same output.
  fresh,    ///< Into an output that is allocated for that tile.
  read,     ///< Only reads.
  compute,  ///< Touches no memory. Its "bytes" are steps.
};

/// What some processes do at once, each on an array of its own.
struct Load {
  int processes = 1;
  Kernel kernel = Kernel::reused;
  std::uint64_t array_bytes = 0;
  std::uint64_t tile_bytes = 0;

  auto operator<=>(const Load&) const = default;
};

/// What each process of a LoadRunner is told, and what it answers.
struct Request {
  Load load;
  double seconds;
  std::uint64_t arrivals;  ///< When that many are counted, all processes have this order.
};
struct Reading {
  double bytes = 0;
  double seconds = 0;
  double switches = 0;
  double faults = 0;
  std::optional<double> misses{};
};

struct Sample {
  double speed = 0;              ///< Bytes of its array per second, of the slowest process.
  double switches = 0;           ///< Context switches per second and process.
  double faults = 0;             ///< Per byte.
  std::optional<double> misses;  ///< Per byte.
};

/// The CPUs in the order in which processes get them: over all last-level caches in turn, and on a
/// core's second thread only when all cores are taken.
std::vector<int> spread_order(const os::Topology& topology);

/// Processes that are bound to CPUs and own arrays, and run loads in step.
class LoadRunner {
 public:
  /// Each process holds an input and an output of `array_bytes`, and at times a second output.
  LoadRunner(const os::Topology& topology, int processes, std::uint64_t array_bytes);

  /// All of the load's processes work for `duration`, so that none is ever alone.
  Sample run(const Load& load, os::Seconds duration);

 private:
  struct Meeting;
  class Runner;

  os::Mapping shared_;
  Pool<Request, Reading> pool_;
  std::uint64_t arrivals_ = 0;
};

}  // namespace shoal::sweep
