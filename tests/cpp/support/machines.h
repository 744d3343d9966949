#pragma once

#include <cstdint>

#include "os/topology.h"

// Made-up machines, for what decides by the topology.
namespace shoal::test::machines {

inline constexpr std::uint64_t kib = 1024;
inline constexpr std::uint64_t mib = 1024 * kib;

inline os::Topology desktop() {
  return os::made_up_topology(
      "l3:1(size=20971520) l2:10(size=262144) l1d:1(size=32768) core:1 pu:2");
}

inline os::Topology server() {
  return os::made_up_topology("package:2 l3:8(size=33554432) l2:8(size=1048576) core:1 pu:2");
}

}  // namespace shoal::test::machines
