// Any bytes in the cgroup files give a limit that makes sense, or none.
#include "os/cgroup.h"

#include <array>
#include <fstream>

#include "fuzz.h"

namespace shoal::test {

// The root is made in the working directory. Where the input leaves the two tables empty, they
// lead to the other files.
void try_input(std::string_view input) {
  const std::filesystem::path root = "made-up-root";
  constexpr std::array names{
      "proc/self/cgroup",    "proc/self/mountinfo",  "cg/a/cpu.max",
      "cg/cpu.cfs_quota_us", "cg/cpu.cfs_period_us", "cg/a/memory.max",
      "cg/a/memory.current", "cg/a/memory.stat",     "cg/memory.limit_in_bytes"};
  auto texts = parts_of(input, names.size());
  if (texts[0].empty()) texts[0] = "0::/a\n";
  if (texts[1].empty()) texts[1] = "30 24 0:26 / /cg rw - cgroup2 cgroup2 rw\n";
  for (std::size_t position = 0; position < names.size(); ++position) {
    const std::filesystem::path file = root / names.at(position);
    std::filesystem::create_directories(file.parent_path());
    std::filesystem::remove(file);  // Truncating it would wait for the disk.
    std::ofstream(file) << texts[position];
  }
  require(os::cgroup_cpu_quota(root).value_or(1) >= 1);
  require(static_cast<std::int64_t>(os::cgroup_memory_room(root).value_or(0)) >= 0);
}

}  // namespace shoal::test
