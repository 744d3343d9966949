// run_processes(), with real processes.
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <filesystem>

#include "os/process.h"
#include "os/text.h"
#include "support/ranks.h"

// LeakSanitizer looks at exit(), which these processes never call. Null without it.
extern "C" [[gnu::weak]] int __lsan_do_recoverable_leak_check();  // NOLINT: its name is given.

namespace shoal::test {
namespace {

constexpr unsigned deadline_seconds = 240;

std::ptrdiff_t entries_in(const char* directory) {
  return std::distance(std::filesystem::directory_iterator(directory), {});
}

std::ptrdiff_t open_descriptors() { return entries_in("/proc/self/fd"); }

std::ptrdiff_t shared_mappings() {
  const std::string maps = os::read_file("/proc/self/maps").value_or("");
  return std::ranges::count_if(os::split(maps),
                               [](auto word) { return word.starts_with("/memfd:shoal"); });
}

[[noreturn]] void be_child(int index, const std::function<void(int)>& body, bool seeks_leaks) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  alarm(deadline_seconds);
  const std::ptrdiff_t descriptors = open_descriptors();
  const std::ptrdiff_t mappings = shared_mappings();
  try {
    body(index);
  } catch (const std::exception& error) {
    ADD_FAILURE() << "process " << index << " threw: " << error.what();
  }
  EXPECT_EQ(open_descriptors(), descriptors);
  EXPECT_EQ(shared_mappings(), mappings);
  if (seeks_leaks && __lsan_do_recoverable_leak_check != nullptr) {
    EXPECT_EQ(__lsan_do_recoverable_leak_check(), 0);
  }
  std::fflush(nullptr);
  _exit(testing::Test::HasFailure() ? 1 : 0);
}

}  // namespace

void run_processes(int count, const std::function<void(int)>& body,
                   const std::vector<int>& doomed) {
  std::fflush(nullptr);
  // What only another thread holds would look lost in a child.
  const bool has_one_thread = entries_in("/proc/self/task") == 1;
  std::vector<int> pids;
  for (int index = 0; index < count; ++index) {
    const int pid = fork();
    ASSERT_GE(pid, 0);
    if (pid == 0) be_child(index, body, index == 0 && has_one_thread);
    pids.push_back(pid);
  }
  for (int index = 0; index < count; ++index) {
    int status = 0;
    waitpid(pids[comm::index(index)], &status, 0);
    const auto ending = os::Ending::from_wait_status(status);
    const bool is_doomed = std::ranges::find(doomed, index) != doomed.end();
    EXPECT_TRUE(is_doomed ? ending.signal == SIGKILL : ending.clean())
        << "process " << index << " " << ending.describe();
  }
}

}  // namespace shoal::test
