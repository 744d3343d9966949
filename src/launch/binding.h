#pragma once

#include <vector>

#include "os/cpus.h"
#include "os/topology.h"

namespace shoal::launch {

/// The CPUs of each of `ranks` ranks, always as whole cores.
///
/// Ranks are spread over packages, then NUMA nodes, then last-level caches, in proportion to their
/// cores. A rank spans several of those only when there are fewer ranks than of them, and ranks
/// share a core only when they outnumber the cores. Neighbouring ranks get neighbouring cores.
std::vector<os::CpuMask> plan_binding(const os::Topology& topology, int ranks);

}  // namespace shoal::launch
