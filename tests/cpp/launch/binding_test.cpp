#include "launch/binding.h"

#include <gtest/gtest.h>

#include <set>

namespace shoal::test {
namespace {

using os::CpuMask;
using os::Topology;

// 2 sockets, 4 NUMA nodes, 16 caches, 128 cores. Core n has the hardware threads n and n + 128.
Topology server() {
  return os::made_up_topology("package:2 numa:2 l3:4 core:8 pu:2(indexes=2*128:1*2)");
}

// The distinct values of `field` among the cores of `mask`, which must all be whole.
std::set<int> touched(const Topology& topology, const CpuMask& mask, int Topology::Core::* field) {
  std::set<int> values;
  for (const Topology::Core& core : topology.cores) {
    EXPECT_EQ(mask[core.cpus.front()], mask[core.cpus.back()]) << "half a core";
    if (mask[core.cpus.front()]) values.insert(core.*field);
  }
  return values;
}

TEST(Binding, the_made_up_server_is_read_as_described) {
  const Topology topology = server();
  ASSERT_EQ(topology.cores.size(), 128);
  EXPECT_EQ(topology.cores[70].cpus, (std::vector{70, 198}));
  EXPECT_EQ(topology.cores[70].package, 1);
  EXPECT_EQ(topology.cores[70].numa_node, 2);
  EXPECT_EQ(topology.cores[70].cache, 8);
  EXPECT_EQ(topology.numa_nodes.size(), 4);
}

TEST(Binding, every_count_of_ranks_gets_whole_cores_that_lie_together) {
  const Topology topology = server();
  for (int ranks = 1; ranks <= 300; ++ranks) {
    SCOPED_TRACE(ranks);
    const std::vector<CpuMask> masks = launch::plan_binding(topology, ranks);
    ASSERT_EQ(masks.size(), ranks);
    CpuMask all;
    std::size_t total = 0;
    for (const CpuMask& mask : masks) {
      all |= mask;
      total += mask.count();
      EXPECT_TRUE(ranks < 2 || touched(topology, mask, &Topology::Core::package).size() == 1);
      EXPECT_TRUE(ranks < 4 || touched(topology, mask, &Topology::Core::numa_node).size() == 1);
      EXPECT_TRUE(ranks < 16 || touched(topology, mask, &Topology::Core::cache).size() == 1);
      EXPECT_TRUE(128 % ranks != 0 || mask.count() == 256U / ranks);
    }
    EXPECT_EQ(all.count(), 256) << "a core is idle";
    EXPECT_EQ(total, 2 * std::max(ranks, 128)) << "cores are shared needlessly";
  }
}

TEST(Binding, a_lopsided_allocation_is_dealt_by_its_cores) {
  Topology topology = server();
  std::erase_if(topology.cores,
                [](const auto& core) { return core.cpus[0] < 58 || core.cpus[0] > 65; });
  for (const CpuMask& mask : launch::plan_binding(topology, 4)) {
    EXPECT_EQ(mask.count(), 4);
    EXPECT_EQ(touched(topology, mask, &Topology::Core::package).size(), 1);
  }
}

}  // namespace
}  // namespace shoal::test
