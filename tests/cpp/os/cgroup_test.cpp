#include "os/cgroup.h"

#include <gtest/gtest.h>

#include <fstream>
#include <map>

#include "support/ranks.h"

namespace shoal::test {
namespace {

namespace fs = std::filesystem;

// A made-up file system.
class Root {
 public:
  explicit Root(const std::map<std::string, std::string>& files) {
    for (const auto& [name, text] : files) {
      fs::create_directories((path / name).parent_path());
      std::ofstream(path / name) << text;
    }
  }
  Root(const Root&) = delete;
  Root& operator=(const Root&) = delete;
  ~Root() {
    std::error_code ignored;
    fs::remove_all(path, ignored);
  }

  fs::path path = fs::temp_directory_path() / unique_key();
};

constexpr const char* v2_mount = "30 24 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n";

TEST(Cgroup, v2_takes_the_least_quota_of_all_ancestors_rounded_up) {
  const Root root({{"proc/self/cgroup", "0::/a/b/c\n"},
                   {"proc/self/mountinfo", v2_mount},
                   {"sys/fs/cgroup/cpu.max", ""},
                   {"sys/fs/cgroup/a/cpu.max", "250000 100000\n"},
                   {"sys/fs/cgroup/a/b/cpu.max", "800000 100000\n"},
                   {"sys/fs/cgroup/a/b/c/cpu.max", "max 100000\n"}});
  EXPECT_EQ(os::cgroup_cpu_quota(root.path), 3);
  EXPECT_EQ(os::cgroup_memory_room(root.path), std::nullopt);
}

TEST(Cgroup, v1_is_found_inside_a_container_that_sees_only_its_subtree) {
  const Root root(
      {{"proc/self/cgroup", "3:cpuset:/\n2:cpu,cpuacct:/pod/one\n0::/\n"},
       {"proc/self/mountinfo", "9 1 0:9 /pod /cg/cpu ro - cgroup cgroup rw,cpu,cpuacct\n"},
       {"cg/cpu/cpu.cfs_quota_us", "50000\n"},
       {"cg/cpu/cpu.cfs_period_us", "100000\n"},
       {"cg/cpu/one/cpu.cfs_quota_us", "-1\n"},
       {"cg/cpu/one/cpu.cfs_period_us", "100000\n"}});
  EXPECT_EQ(os::cgroup_cpu_quota(root.path), 1);
}

TEST(Cgroup, what_the_kernel_can_reclaim_counts_as_room) {
  const Root root({{"proc/self/cgroup", "0::/a\n"},
                   {"proc/self/mountinfo", v2_mount},
                   {"sys/fs/cgroup/a/memory.max", "1000\n"},
                   {"sys/fs/cgroup/a/memory.current", "900\n"},
                   {"sys/fs/cgroup/a/memory.stat",
                    "anon 400\ninactive_file 200\nactive_file 50\nslab_reclaimable "
                    "250\nslab_unreclaimable 9\n"}});
  EXPECT_EQ(os::cgroup_memory_room(root.path), 600);
}

TEST(Cgroup, v1_counts_the_page_cache_of_all_descendants_as_room) {
  const Root root({{"proc/self/cgroup", "4:memory:/a\n"},
                   {"proc/self/mountinfo", "9 1 0:9 / /cg ro - cgroup cgroup rw,memory\n"},
                   {"cg/a/memory.limit_in_bytes", "1000\n"},
                   {"cg/a/memory.usage_in_bytes", "900\n"},
                   {"cg/a/memory.stat",
                    "inactive_file 3\nactive_file 2\ntotal_inactive_file 300\n"
                    "total_active_file 200\n"}});
  EXPECT_EQ(os::cgroup_memory_room(root.path), 600);
}

TEST(Cgroup, missing_or_garbled_files_mean_no_limit) {
  EXPECT_EQ(os::cgroup_cpu_quota("/no/such/root"), std::nullopt);
  const Root root({{"proc/self/cgroup", "junk\n:\n0::/\n"},
                   {"proc/self/mountinfo", std::string("- -\n") + v2_mount},
                   {"sys/fs/cgroup/cpu.max", "100 0\n"}});
  EXPECT_EQ(os::cgroup_cpu_quota(root.path), std::nullopt);
}

}  // namespace
}  // namespace shoal::test
