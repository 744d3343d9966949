#include "os/process.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <map>
#include <utility>

#include "os/self.h"
#include "os/text.h"

namespace shoal::os {
namespace {

// The fields of /proc/PID/stat, numbered from 1 as in proc(5). Empty if the process is gone.
class Stat {
 public:
  explicit Stat(int pid) : text_(read_file(fmt::format("/proc/{}/stat", pid)).value_or("")) {}

  // The second field is the name, in brackets, and may hold anything.
  [[nodiscard]] std::string_view field(std::size_t number) const {
    const auto rest = split(std::string_view(text_).substr(text_.rfind(')') + 1));
    return number - 3 < rest.size() ? rest[number - 3] : std::string_view();
  }

  static constexpr std::size_t state = 3;
  static constexpr std::size_t parent = 4;
  static constexpr std::size_t threads = 20;
  static constexpr std::size_t ignored_signals = 33;
  static constexpr std::size_t exit_status = 52;

 private:
  std::string text_;
};

// The wait status of a process that has ended and that its parent has not collected yet.
std::optional<int> zombie_status(int pid) {
  const Stat stat(pid);
  if (stat.field(Stat::state) != "Z" || stat.field(Stat::threads) != "1") return std::nullopt;
  return parse_integer<int>(stat.field(Stat::exit_status));
}

// Its number on all architectures, since Linux 5.3. Older headers lack it.
constexpr long pidfd_open_call = 434;

// The first version of the kernel's struct pidfd_info, which older headers lack.
struct PidfdInfo {
  std::uint64_t mask = 0;
  std::array<std::uint32_t, 13> unused{};
  std::int32_t exit_status = 0;
};
static_assert(sizeof(PidfdInfo) == 64);

std::optional<int> collected_status(const Fd& pidfd) {
  constexpr std::uint64_t exit_wanted = 1U << 3U;
  PidfdInfo info{.mask = exit_wanted};
  if (ioctl(pidfd.get(), _IOWR(0xFF, 11, PidfdInfo), &info) != 0) return std::nullopt;
  return (info.mask & exit_wanted) != 0 ? std::optional(info.exit_status) : std::nullopt;
}

bool has_ended_without_pidfd(int pid) {
  return (kill(pid, 0) != 0 && errno == ESRCH) || zombie_status(pid).has_value();
}

}  // namespace

Ending Ending::from_wait_status(int status) {
  return WIFSIGNALED(status) ? Ending{.signal = WTERMSIG(status)}
                             : Ending{.code = WEXITSTATUS(status)};
}

std::string Ending::describe() const {
  return signal != 0 ? "was killed by " + signal_name(signal)
                     : fmt::format("exited with status {}", code);
}

std::string signal_name(int signal) {
  static const std::map<int, const char*> names{
      {SIGHUP, "HUP"},   {SIGINT, "INT"},   {SIGQUIT, "QUIT"}, {SIGILL, "ILL"},   {SIGTRAP, "TRAP"},
      {SIGABRT, "ABRT"}, {SIGBUS, "BUS"},   {SIGFPE, "FPE"},   {SIGKILL, "KILL"}, {SIGUSR1, "USR1"},
      {SIGSEGV, "SEGV"}, {SIGUSR2, "USR2"}, {SIGPIPE, "PIPE"}, {SIGALRM, "ALRM"}, {SIGTERM, "TERM"},
      {SIGXCPU, "XCPU"}, {SIGXFSZ, "XFSZ"}, {SIGSYS, "SYS"},
  };
  const auto found = names.find(signal);
  return found != names.end() ? fmt::format("SIG{}", found->second)
                              : fmt::format("signal {}", signal);
}

bool is_active(int pid) {
  const Stat stat(pid);
  return stat.field(Stat::state) == "R" || stat.field(Stat::state) == "D";
}

bool ignores_signal(int pid, int signal) {
  const auto ignored = parse_integer<std::uint64_t>(Stat(pid).field(Stat::ignored_signals));
  return ((ignored.value_or(0) >> static_cast<unsigned>(signal - 1)) & 1U) != 0;
}

bool read_memory_of(int pid, Birthmark mark, std::uint64_t address, std::span<std::byte> to) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const auto there = [](std::uint64_t at) { return reinterpret_cast<void*>(at); };
  std::uint64_t found = 0;
  const std::array<iovec, 2> local{{{&found, sizeof(found)}, {to.data(), to.size()}}};
  const std::array<iovec, 2> remote{
      {{there(mark.address), sizeof(found)}, {there(address), to.size()}}};
  const ssize_t bytes = process_vm_readv(pid, local.data(), 2, remote.data(), 2, 0);
  return std::cmp_equal(bytes, sizeof(found) + to.size()) && found == mark.value;
}

std::vector<int> children_of(int pid) {
  std::vector<int> children;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", ignored)) {
    const auto other = parse_integer<int>(entry.path().filename().native());
    if (other && parse_integer<int>(Stat(*other).field(Stat::parent)) == pid) {
      children.push_back(*other);
    }
  }
  return children;
}

int ancestor_without(std::string_view setting) {
  for (int pid = getppid();; pid = parse_integer<int>(Stat(pid).field(Stat::parent)).value_or(0)) {
    const std::string all = read_file(fmt::format("/proc/{}/environ", pid)).value_or("");
    const auto settings = split(all, std::string_view("\0", 1));
    if (std::ranges::find(settings, setting) == settings.end()) return pid;
  }
}

int parent_id() { return getppid(); }

bool is_ancestor(int pid) {
  int each = getppid();
  while (each > 0 && each != pid)
    each = parse_integer<int>(Stat(each).field(Stat::parent)).value_or(0);
  return each == pid;
}

Lineage own_lineage() { return {getpgrp(), getsid(0)}; }

Process::Process(int pid) : pid_(pid), pidfd_(static_cast<int>(syscall(pidfd_open_call, pid, 0))) {
  // The last quarter of the descriptors is left to the program.
  if (pidfd_.get() > sysconf(_SC_OPEN_MAX) / 4 * 3) pidfd_ = {};
}

std::shared_ptr<const Process> Process::watch(int pid) {
  const std::scoped_lock lock(process_mutex());
  // Never destroyed: other threads may still be here while the program exits.
  static auto& watched = *new std::map<int, std::weak_ptr<const Process>>;
  if (const auto found = watched.find(pid); found != watched.end()) {
    // If the known process has ended, its id now belongs to another.
    auto known = found->second.lock();
    if (known && ended({&known, 1}).empty()) return known;
  }
  std::erase_if(watched, [](const auto& entry) { return entry.second.expired(); });
  auto process = std::make_shared<const Process>(pid);
  watched[pid] = process;
  return process;
}

std::vector<std::size_t> Process::ended(std::span<const std::shared_ptr<const Process>> processes) {
  std::vector<int> pidfds;
  std::vector<std::size_t> positions;
  for (const auto& process : processes) {
    if (process && !process->pidfd_ && has_ended_without_pidfd(process->pid_)) {
      positions.push_back(pidfds.size());
    }
    pidfds.push_back(process ? process->pidfd_.get() : -1);
  }
  for (const std::size_t position : readable(pidfds, Seconds(0))) positions.push_back(position);
  return positions;
}

std::optional<Ending> Process::ending() const {
  auto status = zombie_status(pid_);
  if (!status && pidfd_) status = collected_status(pidfd_);
  return status ? std::optional(Ending::from_wait_status(*status)) : std::nullopt;
}

}  // namespace shoal::os
