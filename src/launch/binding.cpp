#include "launch/binding.h"

#include <shoal/error.h>

#include <array>
#include <span>

namespace shoal::launch {
namespace {

using Core = os::Topology::Core;
using Cores = std::span<const Core>;

constexpr std::array levels{&Core::package, &Core::numa_node, &Core::cache};

// The runs of `cores` that are together at `level`. Past the last level, each core is alone.
std::vector<Cores> divide(Cores cores, std::size_t level) {
  std::vector<Cores> parts;
  while (!cores.empty()) {
    std::size_t length = 1;
    while (level < levels.size() && length < cores.size() &&
           cores[length].*levels[level] == cores[0].*levels[level]) {
      ++length;
    }
    parts.push_back(cores.first(length));
    cores = cores.subspan(length);
  }
  return parts;
}

// Each part gets a rank, and each further rank goes where it finds the most cores per rank.
std::vector<std::size_t> apportion(const std::vector<Cores>& parts, std::size_t ranks) {
  std::vector<std::size_t> counts(parts.size(), 1);
  for (std::size_t rank = parts.size(); rank < ranks; ++rank) {
    std::size_t best = 0;
    for (std::size_t part = 1; part < parts.size(); ++part) {
      if (parts[part].size() * (counts[best] + 1) > parts[best].size() * (counts[part] + 1))
        best = part;
    }
    ++counts[best];
  }
  return counts;
}

os::CpuMask mask_of(Cores cores) {
  os::CpuMask mask;
  for (const Core& core : cores) {
    for (const int cpu : core.cpus) mask.set(static_cast<std::size_t>(cpu));
  }
  return mask;
}

void deal(Cores cores, std::size_t level, std::size_t ranks, std::vector<os::CpuMask>& masks) {
  if (cores.size() == 1) {
    masks.insert(masks.end(), ranks, mask_of(cores));
    return;
  }
  const std::vector<Cores> parts = divide(cores, level);
  if (ranks < parts.size()) {
    for (std::size_t rank = 0; rank < ranks; ++rank) {
      const Cores first = parts[rank * parts.size() / ranks];
      const Cores last = parts[((rank + 1) * parts.size() / ranks) - 1];
      masks.push_back(mask_of({first.data(), last.data() + last.size()}));
    }
    return;
  }
  const std::vector<std::size_t> counts = apportion(parts, ranks);
  for (std::size_t part = 0; part < parts.size(); ++part)
    deal(parts[part], level + 1, counts[part], masks);
}

}  // namespace

std::vector<os::CpuMask> plan_binding(const os::Topology& topology, int ranks) {
  if (topology.cores.empty()) throw Error("cannot bind: hwloc finds no core that may be used.");
  std::vector<os::CpuMask> masks;
  deal(topology.cores, 0, static_cast<std::size_t>(ranks), masks);
  return masks;
}

}  // namespace shoal::launch
