#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace shoal::os {

/// The part of a machine that this process may run on.
struct Topology {
  /// The numbers only tell which cores are together.
  struct Core {
    int package = 0;
    int numa_node = 0;
    int cache = 0;  ///< Of the last level.
    int second_level = 0;
    std::vector<int> cpus;  ///< Its hardware threads.
  };

  /// The data caches of one level and size.
  struct Cache {
    int level = 0;
    std::uint64_t bytes = 0;
    int count = 0;
  };

  struct NumaNode {
    int number = 0;
    std::uint64_t bytes = 0;
    std::string cpus;  ///< Such as "0-15,32-47".
  };

  std::vector<Core> cores;  ///< Neighbours are adjacent.
  std::vector<Cache> caches;
  std::vector<NumaNode> numa_nodes;
};

Topology this_topology();

/// With the CPUs that this process may not run on. It is read only once.
const Topology& whole_topology();

/// A made-up machine, in hwloc's synthetic format: "package:2 numa:1 l3:4 core:8 pu:2".
Topology made_up_topology(const std::string& description);

}  // namespace shoal::os
