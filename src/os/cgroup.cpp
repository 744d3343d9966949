#include "os/cgroup.h"

#include <algorithm>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "os/fd.h"
#include "os/text.h"

namespace shoal::os {
namespace {

namespace fs = std::filesystem;

bool lists(std::string_view comma_separated, std::string_view item) {
  const auto items = split(comma_separated, ",");
  return std::ranges::find(items, item) != items.end();
}

struct Membership {
  bool unified = true;
  fs::path path;
};

// A line of /proc/self/cgroup is "id:controllers:path". A v1 line that names the controller wins
// over the v2 line, which names none.
std::optional<Membership> find_membership(std::string_view table, std::string_view controller) {
  std::optional<Membership> found;
  for (const std::string_view line : split(table, "\n")) {
    const std::size_t first = line.find(':');
    const std::size_t second = line.find(':', first + 1);
    if (second == std::string_view::npos) continue;
    const std::string_view controllers = line.substr(first + 1, second - first - 1);
    if (lists(controllers, controller)) return Membership{false, line.substr(second + 1)};
    if (controllers.empty()) found = Membership{true, line.substr(second + 1)};
  }
  return found;
}

struct Mount {
  fs::path subtree;  ///< The part of the hierarchy that is visible: in a container, not all.
  fs::path point;
};

// A line of mountinfo is "id parent device subtree point options... - type source options".
std::vector<Mount> find_mounts(std::string_view table, bool unified, std::string_view controller) {
  std::vector<Mount> mounts;
  for (const std::string_view line : split(table, "\n")) {
    const auto words = split(line);
    const auto dash = std::ranges::find(words, "-");
    if (dash - words.begin() < 5 || words.end() - dash < 4) continue;
    if (unified ? dash[1] == "cgroup2" : dash[1] == "cgroup" && lists(dash[3], controller)) {
      mounts.push_back({words[3], words[4]});
    }
  }
  return mounts;
}

// The directories of this process's cgroup and of its visible ancestors.
std::vector<fs::path> lineage(const fs::path& root, std::string_view controller) {
  const auto member =
      find_membership(read_file(root / "proc/self/cgroup").value_or(""), controller);
  if (!member) return {};
  const std::string table = read_file(root / "proc/self/mountinfo").value_or("");
  std::vector<fs::path> directories;
  for (const Mount& mount : find_mounts(table, member->unified, controller)) {
    const fs::path below = member->path.lexically_relative(mount.subtree);
    if (below.empty() || *below.begin() == "..") continue;
    directories.push_back(root / mount.point.relative_path());
    for (const fs::path& part : below) directories.push_back(directories.back() / part);
  }
  return directories;
}

std::optional<std::int64_t> read_integer(const fs::path& file, std::size_t position = 0) {
  const std::string text = read_file(file).value_or("");
  const auto words = split(text);
  return position < words.size() ? parse_integer(words[position]) : std::nullopt;
}

std::optional<int> quota_in(const fs::path& directory) {
  auto quota = read_integer(directory / "cpu.max");
  auto period = read_integer(directory / "cpu.max", 1);
  if (!quota) {
    quota = read_integer(directory / "cpu.cfs_quota_us");
    period = read_integer(directory / "cpu.cfs_period_us");
  }
  if (!quota || !period || *quota <= 0 || *period <= 0) return std::nullopt;
  const std::int64_t cpus = ((*quota - 1) / *period) + 1;
  return static_cast<int>(std::min<std::int64_t>(cpus, std::numeric_limits<int>::max()));
}

std::optional<std::uint64_t> room_in(const fs::path& directory) {
  auto limit = read_integer(directory / "memory.max");
  const bool unified = limit.has_value();
  if (!unified) limit = read_integer(directory / "memory.limit_in_bytes");
  if (!limit || *limit < 0) return std::nullopt;
  const auto amount = [](std::optional<std::int64_t> value) {
    return static_cast<std::uint64_t>(std::max<std::int64_t>(value.value_or(0), 0));
  };
  const std::string stat = read_file(directory / "memory.stat").value_or("");
  const std::string prefix = unified ? "" : "total_";
  const std::uint64_t cache = amount(integer_after(stat, prefix + "inactive_file")) +
                              amount(integer_after(stat, prefix + "active_file")) +
                              amount(integer_after(stat, "slab_reclaimable"));
  const std::uint64_t used =
      amount(read_integer(directory / (unified ? "memory.current" : "memory.usage_in_bytes")));
  return amount(limit) - std::min(amount(limit), used - std::min(used, cache));
}

template <class T>
std::optional<T> tightest(const std::vector<fs::path>& directories,
                          std::optional<T> (*limit_in)(const fs::path&)) {
  std::optional<T> least;
  for (const fs::path& directory : directories) {
    const auto limit = limit_in(directory);
    if (limit && (!least || *limit < *least)) least = limit;
  }
  return least;
}

}  // namespace

std::optional<int> cgroup_cpu_quota(const fs::path& root) {
  return tightest(lineage(root, "cpu"), quota_in);
}

std::optional<std::uint64_t> cgroup_memory_room(const fs::path& root) {
  return tightest(lineage(root, "memory"), room_in);
}

}  // namespace shoal::os
