#include "os/threads.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstdint>
#include <filesystem>

#include "os/fd.h"
#include "os/libraries.h"
#include "os/self.h"
#include "os/signals.h"
#include "os/text.h"

namespace shoal::os {
namespace {

using namespace std::string_view_literals;

// The fronts of the names of files and threads. A thread that one of these libraries has started
// works only for a caller that waits for it, or never runs the program's code.
constexpr std::array openmp_libraries{"libgomp"sv, "libomp"sv, "libiomp"sv};
constexpr std::array worker_libraries{
    "libopenblas"sv,  "libscipy_openblas"sv, "libblis"sv, "libmkl_"sv,
    "libtorch_cpu"sv, "libopen-pal"sv,       "libpmix"sv, "libucs"sv};
// These are known by their own names, since std::thread starts them all in the same place.
constexpr std::array service_threads{"pt_tcpstore"sv, "gloo_tcp_loop"sv, "jemalloc_bg_thd"sv};

std::atomic<std::vector<int> (*)()> idle_threads{nullptr};

bool starts_with_any(std::string_view name, std::span<const std::string_view> fronts) {
  return std::ranges::any_of(fronts, [&](auto front) { return name.starts_with(front); });
}

std::string_view file_name_of(std::string_view path) { return path.substr(path.rfind('/') + 1); }

// Nothing tells which function another thread started in, but the C library keeps it in the
// thread's descriptor. The kernel knows the address of one field of that, the list of robust
// mutexes, and a thread with a known function shows how far apart the two lie.
class StartRoutines {
 public:
  /// Zero if it cannot be found.
  [[nodiscard]] std::uintptr_t of(int thread) const {
    static std::atomic<std::size_t> distance{0};
    if (distance.load(std::memory_order_relaxed) == 0) {
      distance.store(measure(), std::memory_order_relaxed);
    }
    const std::size_t known = distance.load(std::memory_order_relaxed);
    return known == 0 ? 0 : word_in_descriptor(thread, known);
  }

 private:
  struct Probe {
    const StartRoutines* routines;
    std::size_t distance = 0;
  };

  static void* find_self(void* argument) {
    auto& probe = *static_cast<Probe*>(argument);
    for (std::size_t at = sizeof(void*); at < 4096 && probe.distance == 0; at += sizeof(void*)) {
      const std::uintptr_t word = probe.routines->word_in_descriptor(0, at);
      if (word == reinterpret_cast<std::uintptr_t>(&find_self)) probe.distance = at;
    }
    return nullptr;
  }

  [[nodiscard]] std::size_t measure() const {
    const AllSignalsBlocked inherited_by_the_thread;
    Probe probe{this};
    pthread_t thread{};
    if (pthread_create(&thread, nullptr, find_self, &probe) == 0) pthread_join(thread, nullptr);
    return probe.distance;
  }

  // Read through the kernel, since the thread may have ended and its memory be gone.
  [[nodiscard]] std::uintptr_t word_in_descriptor(int thread, std::size_t distance) const {
    std::uintptr_t list = 0;
    std::size_t bytes = 0;
    std::uintptr_t word = 0;
    if (syscall(SYS_get_robust_list, thread, &list, &bytes) != 0 || list == 0) return 0;
    const auto address = static_cast<off_t>(list + distance);
    return pread(memory_.get(), &word, sizeof(word), address) == sizeof(word) ? word : 0;
  }

  Fd memory_{open("/proc/self/mem", O_RDONLY | O_CLOEXEC)};
};

std::vector<int> all_threads() {
  std::vector<int> threads;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/task", ignored)) {
    threads.push_back(parse_integer<int>(entry.path().filename().native()).value_or(0));
  }
  return threads;
}

bool awaits_alarm() {
  itimerval timer{};
  struct sigaction action{};
  getitimer(ITIMER_REAL, &timer);
  sigaction(SIGALRM, nullptr, &action);
  return timerisset(&timer.it_value) && action.sa_handler != SIG_DFL &&
         action.sa_handler != SIG_IGN;
}

}  // namespace

std::optional<std::string> find_other_actor(std::span<const int> blocked) {
  if (awaits_alarm()) return "its handler of SIGALRM";
  std::vector<int> others = all_threads();
  if (std::erase(others, thread_id()) == 0) return "a thread that /proc does not show";
  for (const int thread : blocked) std::erase(others, thread);
  for (const OwnThread& thread : own_threads()) std::erase(others, thread.id);
  if (auto* idle = idle_threads.load(std::memory_order_acquire); idle != nullptr) {
    for (const int thread : idle()) std::erase(others, thread);
  }
  const StartRoutines routines;
  for (const int thread : others) {
    std::string name = read_file(fmt::format("/proc/self/task/{}/comm", thread)).value_or("");
    std::erase(name, '\n');
    if (starts_with_any(name, service_threads)) continue;
    const std::string path = library_holding(routines.of(thread));
    if (starts_with_any(file_name_of(path), openmp_libraries)) continue;
    if (starts_with_any(file_name_of(path), worker_libraries)) continue;
    return fmt::format("its thread {} (\"{}\")", thread, name);
  }
  return std::nullopt;
}

bool in_parallel_region() {
  return std::ranges::any_of(loaded_libraries(), [](const std::string& path) {
    if (!starts_with_any(file_name_of(path), openmp_libraries)) return false;
    const Library library = Library::loaded(path);
    auto* level = library.function<int()>("omp_get_level");
    return level != nullptr && level() > 0;
  });
}

void set_idle_threads(std::vector<int> (*idle)()) {
  idle_threads.store(idle, std::memory_order_release);
}

}  // namespace shoal::os
