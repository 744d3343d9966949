#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "os/cpus.h"
#include "os/topology.h"

namespace shoal::comm {

/// The parts of a machine, from the smallest up.
enum class Level : std::uint8_t { cache, numa_node, socket, machine };

/// Where a rank runs. A number is -1 if its CPUs lie in several such parts.
struct Place {
  int socket = -1;
  int numa_node = -1;
  int cache = -1;

  /// With only the parts from `level` up.
  [[nodiscard]] Place within(Level level) const {
    return {level <= Level::socket ? socket : -1, level <= Level::numa_node ? numa_node : -1,
            level <= Level::cache ? cache : -1};
  }
  bool operator==(const Place&) const = default;
};

Place place_of(const os::Topology& machine, const os::CpuMask& cpus);

/// The places of `ranks` that are spread evenly over the cores, in their order.
std::vector<Place> spread_over(const os::Topology& machine, int ranks);

/// Local ranks, in order.
using Team = std::vector<int>;

/// The ranks of each part at `level`.
std::vector<Team> teams_at(std::span<const Place> places, Level level);

/// The same, but cut wherever a rank of another part lies in between.
std::vector<Team> runs_at(std::span<const Place> places, Level level);

/// A tree over the ranks, in which each part of the machine is a subtree.
struct TreeShape {
  /// A rank, or the junction that this rank houses.
  struct Branch {
    int rank;
    bool is_junction;
  };
  struct Junction {
    int host;  ///< One of the ranks below it. Each houses one junction at most.
    std::vector<Branch> branches;
  };

  TreeShape(std::span<const Place> places, int fan_in);

  /// From the rank up to the top.
  [[nodiscard]] std::vector<Junction> path_of(int rank) const;

  std::vector<Junction> junctions;  ///< Each comes after those below it.
};

}  // namespace shoal::comm
