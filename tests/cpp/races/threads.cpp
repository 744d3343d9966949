// run_processes() for ThreadSanitizer, which sees one process and knows memory by its address. So
// ranks are threads, and the linker sends mmap() here, where all get one mapping of a shared file.
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <list>
#include <mutex>
#include <thread>

#include "support/ranks.h"

namespace {

struct SharedMapping {
  std::tuple<ino_t, off_t, std::size_t> part;
  void* address;
  int users;
};

std::mutex mappings_mutex;
std::list<SharedMapping> mappings;

}  // namespace

// NOLINTBEGIN(*-identifier*): the linker gives these names.
extern "C" {

decltype(mmap) __real_mmap;
decltype(munmap) __real_munmap;

void* __wrap_mmap(void* hint, std::size_t bytes, int access, int flags, int fd, off_t offset) {
  struct stat file{};
  if ((flags & MAP_SHARED) == 0 || fstat(fd, &file) != 0) {
    return __real_mmap(hint, bytes, access, flags, fd, offset);
  }
  const std::tuple part(file.st_ino, offset, bytes);
  const std::scoped_lock lock(mappings_mutex);
  auto found = std::ranges::find(mappings, part, &SharedMapping::part);
  if (found == mappings.end()) {
    void* address = __real_mmap(hint, bytes, access, flags, fd, offset);
    if (address == MAP_FAILED) return address;
    found = mappings.insert(mappings.end(), {part, address, 0});
  }
  ++found->users;
  return found->address;
}

int __wrap_munmap(void* address, std::size_t bytes) {
  const std::scoped_lock lock(mappings_mutex);
  const auto found = std::ranges::find(mappings, address, &SharedMapping::address);
  if (found != mappings.end()) {
    if (--found->users > 0) return 0;
    mappings.erase(found);
  }
  return __real_munmap(address, bytes);
}

}  // extern "C"
// NOLINTEND(*-identifier*)

namespace shoal::test {

void run_processes(int count, const std::function<void(int)>& body,
                   const std::vector<int>& doomed) {
  if (!doomed.empty()) GTEST_SKIP() << "a thread cannot be killed";
  std::vector<std::jthread> threads;
  for (int index = 0; index < count; ++index) {
    threads.emplace_back([&body, index] { EXPECT_NO_THROW(body(index)) << "thread " << index; });
  }
}

// Without this, every other test here would pass whatever the protocols did.
TEST(RacesDeathTest, a_race_between_two_ranks_on_shared_memory_is_seen) {
  const auto race = [] {
    run_ranks({}, [](const Group& group) {
      comm::Member& first = comm::GroupAccess::unwrap(group)->segment().member(0);
      first.failure_call = comm::index(group.rank());
      group.barrier();
    });
  };
  EXPECT_DEATH(race(), "ThreadSanitizer: data race");
}

}  // namespace shoal::test
