#include "comm/ending.h"

#include <atomic>
#include <vector>

#include "os/fd.h"
#include "os/self.h"

namespace shoal::comm {
namespace {

// Under os::process_mutex().
struct Watched {
  std::uint32_t fork_generation = 0;
  bool has_exit_handler = false;
  bool has_failed = false;
  std::vector<std::weak_ptr<Health>> groups{};
};

// Never destroyed, since it is needed at exit. A forked child starts anew.
Watched& watched() {
  static auto& all = *new Watched;
  if (all.fork_generation != os::fork_generation()) all = {os::fork_generation()};
  return all;
}

}  // namespace

void watch_ending(std::weak_ptr<Health> group) {
  std::unique_lock lock(os::process_mutex());
  auto& groups = watched().groups;
  if (groups.size() == groups.capacity()) {
    std::erase_if(groups, [](const auto& each) { return each.expired(); });
  }
  groups.push_back(std::move(group));
  if (std::exchange(watched().has_exit_handler, true)) return;
  lock.unlock();
  os::at_exit([](int status) {
    if (status % 256 == 0) end_groups();
  });
}

void end_group(Health& group) noexcept {
  try {
    const auto problem = group.end();
    if (!problem) return;
    os::warn("a broadcast failed after its root had gone on: " + *problem);
    os::fail_at_exit();
    const std::scoped_lock lock(os::process_mutex());
    watched().has_failed = true;
  } catch (const std::exception& error) {
    os::warn(error.what());
  }
}

bool end_groups() {
  std::unique_lock lock(os::process_mutex());
  const std::vector<std::weak_ptr<Health>> groups = watched().groups;
  lock.unlock();
  for (const auto& each : groups) {
    if (const auto group = each.lock()) end_group(*group);
  }
  lock.lock();
  return watched().has_failed;
}

}  // namespace shoal::comm
