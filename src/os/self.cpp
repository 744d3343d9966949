#include "os/self.h"

#include <pthread.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <map>
#include <memory>
#include <system_error>

#include "os/signals.h"
#include "os/text.h"

namespace shoal::os {
namespace {

constinit std::mutex table_mutex;
std::atomic<std::uint32_t> forks{0};
constinit Fd held;
thread_local bool is_own_thread = false;

// By id, under table_mutex. Never destroyed, since threads outlive static objects.
std::map<int, const std::function<bool()>*>& own_thread_table() {
  static auto& table = *new std::map<int, const std::function<bool()>*>;
  return table;
}

void lock_tables() noexcept { table_mutex.lock(); }
void unlock_tables() noexcept { table_mutex.unlock(); }
void enter_child() noexcept {
  forks.fetch_add(1, std::memory_order_relaxed);
  held = {};
  own_thread_table().clear();
  unlock_tables();
}

[[maybe_unused]] const int fork_handlers = pthread_atfork(lock_tables, unlock_tables, enter_child);

std::uint64_t inode_of(const char* path) {
  struct stat status{};
  return stat(path, &status) == 0 ? status.st_ino : 0;
}

}  // namespace

int process_id() { return getpid(); }

int thread_id() {
  thread_local std::pair<std::uint32_t, int> known{0, 0};
  if (known.second == 0 || known.first != fork_generation())
    known = {fork_generation(), static_cast<int>(syscall(SYS_gettid))};
  return known.second;
}

std::string process_name() {
  std::array<char, 16> name{};
  prctl(PR_GET_NAME, name.data());
  return name.data();
}

void set_process_name(const std::string& name) { prctl(PR_SET_NAME, name.c_str()); }

std::uint64_t pid_namespace() { return inode_of("/proc/self/ns/pid"); }

std::uint64_t machine_id() {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  return stable_hash(read_file("/proc/sys/kernel/random/boot_id").value_or(host.data()) +
                     std::to_string(inode_of("/proc/self/ns/net")) + "/" +
                     std::to_string(pid_namespace()));
}

std::uint32_t fork_generation() { return forks.load(std::memory_order_relaxed); }

std::mutex& process_mutex() { return table_mutex; }

void hold_for_life(Fd fd) {
  const std::scoped_lock lock(table_mutex);
  held = std::move(fd);
}

std::uint64_t random_bits() {
  std::uint64_t bits = 0;
  while (getrandom(&bits, sizeof(bits), 0) < 0) {
    if (errno != EINTR) throw_errno("get random bits");
  }
  return bits;
}

std::thread start_thread(const char* name, std::function<void()> body,
                         std::function<bool()> has_work) {
  const AllSignalsBlocked inherited_by_the_thread;
  try {
    return std::thread([name, run = std::move(body), is_busy = std::move(has_work)] {
      pthread_setname_np(pthread_self(), name);
      is_own_thread = true;
      std::unique_lock lock(table_mutex);
      own_thread_table().emplace(thread_id(), &is_busy);
      lock.unlock();
      run();
      lock.lock();
      own_thread_table().erase(thread_id());
    });
  } catch (const std::system_error& error) {
    throw_errno("start a thread", error.code().value());
  }
}

std::vector<OwnThread> own_threads() {
  const std::scoped_lock lock(table_mutex);
  std::vector<OwnThread> threads;
  threads.reserve(own_thread_table().size());
  for (const auto& [id, has_work] : own_thread_table()) {
    threads.push_back({id, *has_work && (*has_work)()});
  }
  return threads;
}

bool on_own_thread() { return is_own_thread; }

void at_exit(std::function<void(int)> handler) {
  using Entry = std::pair<int, std::function<void(int)>>;
  on_exit(
      [](int status, void* held_entry) {
        const std::unique_ptr<Entry> entry(static_cast<Entry*>(held_entry));
        if (entry->first == process_id()) entry->second(status);
      },
      new Entry(process_id(), std::move(handler)));
}

// The C library goes on with the handlers that are left, and gives them the new status.
void fail_at_exit() {
  at_exit([](int status) {
    if (status % 256 == 0) std::exit(EXIT_FAILURE);  // NOLINT(concurrency-mt-unsafe)
  });
}

}  // namespace shoal::os
