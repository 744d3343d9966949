#include "os/topology.h"

#include <hwloc.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <memory>

#include "os/cpus.h"
#include "os/fd.h"

namespace shoal::os {
namespace {

using Machine = std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)>;

// Without a description, this machine.
Machine load(const char* description) {
  hwloc_topology_t raw = nullptr;
  if (hwloc_topology_init(&raw) != 0) throw_errno("start hwloc");
  Machine machine(raw, hwloc_topology_destroy);
  if ((description != nullptr && hwloc_topology_set_synthetic(raw, description) != 0) ||
      hwloc_topology_load(raw) != 0) {
    throw_errno("read the CPU topology");
  }
  return machine;
}

std::vector<hwloc_obj_t> all_of(const Machine& machine, hwloc_obj_type_t type) {
  std::vector<hwloc_obj_t> objects;
  hwloc_obj_t object = nullptr;
  while ((object = hwloc_get_next_obj_by_type(machine.get(), type, object)) != nullptr) {
    objects.push_back(object);
  }
  return objects;
}

Topology::Core describe_core(hwloc_obj_t core) {
  Topology::Core described{.numa_node = hwloc_bitmap_first(core->nodeset), .cpus = {}};
  for (int cpu = -1; (cpu = hwloc_bitmap_next(core->cpuset, cpu)) >= 0;)
    described.cpus.push_back(cpu);
  for (hwloc_obj_t above = core->parent; above != nullptr; above = above->parent) {
    const auto number = static_cast<int>(above->logical_index);
    if (hwloc_obj_type_is_dcache(above->type) != 0) described.cache = number;
    if (above->type == HWLOC_OBJ_L2CACHE) described.second_level = number;
    if (above->type == HWLOC_OBJ_PACKAGE) described.package = number;
  }
  return described;
}

std::vector<Topology::Cache> describe_caches(const Machine& machine) {
  std::vector<Topology::Cache> caches;
  for (const auto type :
       {HWLOC_OBJ_L1CACHE, HWLOC_OBJ_L2CACHE, HWLOC_OBJ_L3CACHE, HWLOC_OBJ_L4CACHE}) {
    for (hwloc_obj_t cache : all_of(machine, type)) {
      const auto level = static_cast<int>(cache->attr->cache.depth);
      const std::uint64_t bytes = cache->attr->cache.size;
      if (caches.empty() || caches.back().level != level || caches.back().bytes != bytes) {
        caches.push_back({level, bytes, 0});
      }
      ++caches.back().count;
    }
  }
  return caches;
}

Topology describe(const Machine& machine) {
  Topology topology{.cores = {}, .caches = describe_caches(machine), .numa_nodes = {}};
  std::vector<hwloc_obj_t> cores = all_of(machine, HWLOC_OBJ_CORE);
  if (cores.empty()) cores = all_of(machine, HWLOC_OBJ_PU);
  for (hwloc_obj_t core : cores) topology.cores.push_back(describe_core(core));
  for (hwloc_obj_t node : all_of(machine, HWLOC_OBJ_NUMANODE)) {
    std::array<char, 1024> cpus{};
    hwloc_bitmap_list_snprintf(cpus.data(), cpus.size(), node->cpuset);
    topology.numa_nodes.push_back(
        {static_cast<int>(node->os_index), node->attr->numanode.local_memory, cpus.data()});
  }
  return topology;
}

}  // namespace

Topology this_topology() {
  Topology topology = describe(load(nullptr));
  const CpuMask allowed = allowed_cpus();
  for (Topology::Core& core : topology.cores) {
    std::erase_if(core.cpus, [&](int cpu) { return !allowed.test(static_cast<std::size_t>(cpu)); });
  }
  std::erase_if(topology.cores, [](const Topology::Core& core) { return core.cpus.empty(); });
  return topology;
}

// Not a static that is guarded, which a fork could leave locked.
const Topology& whole_topology() {
  static std::atomic<const Topology*> known{nullptr};
  if (known.load(std::memory_order_acquire) == nullptr) {
    known.store(new Topology(describe(load(nullptr))), std::memory_order_release);
  }
  return *known.load(std::memory_order_acquire);
}

Topology made_up_topology(const std::string& description) {
  return describe(load(description.c_str()));
}

}  // namespace shoal::os
