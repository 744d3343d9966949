#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace shoal::os {

// Both read cgroup v1 and v2, and take the tightest limit over this process's cgroup and all its
// ancestors. `root` stands in for "/" in tests.

/// The CPU quota in whole CPUs, rounded up.
std::optional<int> cgroup_cpu_quota(const std::filesystem::path& root = "/");

/// The bytes that can still be charged before a memory limit is reached. The page cache counts as
/// free, since the kernel would drop it.
std::optional<std::uint64_t> cgroup_memory_room(const std::filesystem::path& root = "/");

}  // namespace shoal::os
