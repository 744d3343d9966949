#pragma once

#include <shoal/group.h>

#include <cstddef>
#include <string_view>
#include <vector>

#include "os/clock.h"

// What `shoal bench` measures.
namespace shoal::timing {

struct Row {
  std::string_view call;
  std::size_t bytes;  ///< Of the larger of a rank's arrays.
  double seconds;     ///< The median, of the slowest rank.
  std::string_view algorithm;
};

struct Report {
  int ranks = 0;
  bool has_tree = false;
  int threads = 1;  ///< With which a rank works on a large call.
  std::vector<Row> rows{};
};

/// Collective, on one node. Leaves out the sizes that would not fit `duration` or the memory.
/// Throws if a result is wrong.
Report time_collectives(const Group& world, os::Seconds duration);

}  // namespace shoal::timing
