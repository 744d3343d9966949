#include "os/self.h"

#include <pthread.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>

namespace shoal::os {
namespace {

constinit std::mutex table_mutex;
std::atomic<std::uint32_t> forks{0};
constinit Fd held;

void lock_tables() noexcept { table_mutex.lock(); }
void unlock_tables() noexcept { table_mutex.unlock(); }
void enter_child() noexcept {
  forks.fetch_add(1, std::memory_order_relaxed);
  held = {};
  unlock_tables();
}

[[maybe_unused]] const int fork_handlers = pthread_atfork(lock_tables, unlock_tables, enter_child);

class AllSignalsBlocked {
 public:
  AllSignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before_);
  }
  AllSignalsBlocked(const AllSignalsBlocked&) = delete;
  AllSignalsBlocked& operator=(const AllSignalsBlocked&) = delete;
  ~AllSignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

}  // namespace

int process_id() { return getpid(); }

std::uint64_t pid_namespace() {
  struct stat status{};
  return stat("/proc/self/ns/pid", &status) == 0 ? status.st_ino : 0;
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

std::thread start_thread(const char* name, std::function<void()> body) {
  const AllSignalsBlocked inherited_by_the_thread;
  return std::thread([name, run = std::move(body)] {
    pthread_setname_np(pthread_self(), name);
    run();
  });
}

}  // namespace shoal::os
