#include "os/last_words.h"

#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "os/self.h"

namespace shoal::os {
namespace {

constexpr std::array deadly_signals{SIGTERM, SIGHUP,  SIGQUIT, SIGXCPU, SIGUSR1, SIGUSR2,
                                    SIGABRT, SIGSEGV, SIGBUS,  SIGFPE,  SIGILL};
// Slurm allows 30 s from SIGTERM to SIGKILL.
constexpr int milliseconds_for_helper = 20'000;

// Each is a descriptor plus one, or zero. They are of this process, and not of a forked child.
std::array<std::atomic<int>, 16> helpers_sockets;
std::atomic<int> helpers_owner{0};

bool is_free(const std::atomic<int>& place) { return place.load(std::memory_order_relaxed) == 0; }

void say_last_words(int signal) {
  for (const std::atomic<int>& each : helpers_sockets) {
    pollfd helper{each.load(std::memory_order_relaxed) - 1, POLLIN, 0};
    if (helper.fd < 0 || helpers_owner.load(std::memory_order_relaxed) != getpid()) continue;
    if (send(helper.fd, "!", 1, MSG_NOSIGNAL) == 1) poll(&helper, 1, milliseconds_for_helper);
  }
  std::ignore = std::signal(signal, SIG_DFL);
  std::ignore = raise(signal);  // It arrives as this returns.
}

void replace_handlers(void (*from)(int), void (*to)(int)) {
  for (const int signal : deadly_signals) {
    struct sigaction action{};
    if (sigaction(signal, nullptr, &action) != 0 || action.sa_handler != from) continue;
    action.sa_handler = to;
    action.sa_flags = SA_ONSTACK;
    sigfillset(&action.sa_mask);
    sigaction(signal, &action, nullptr);
  }
}

}  // namespace

int start_helper(std::vector<std::string> arguments, const Fd& input) {
  std::vector<char*> words;
  for (std::string& each : arguments) words.push_back(each.data());
  words.push_back(nullptr);
  sigset_t all;
  sigfillset(&all);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);
  posix_spawnattr_setsigmask(&attributes, &all);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input.get(), STDIN_FILENO);
  pid_t pid = 0;
  const int code = posix_spawn(&pid, words[0], &actions, &attributes, words.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  posix_spawnattr_destroy(&attributes);
  if (code != 0) throw_errno("start " + arguments[0], code);
  return pid;
}

LastWords::LastWords(const Fd& socket) {
  const std::scoped_lock lock(process_mutex());
  if (helpers_owner.exchange(getpid(), std::memory_order_relaxed) != getpid()) {
    for (std::atomic<int>& each : helpers_sockets) each.store(0, std::memory_order_relaxed);
  }
  auto* const free = std::ranges::find_if(helpers_sockets, is_free);
  if (free == helpers_sockets.end()) return;  // Its helper then acts after this process has ended.
  place_ = free;
  place_->store(socket.get() + 1, std::memory_order_relaxed);
  replace_handlers(SIG_DFL, say_last_words);
}

LastWords::~LastWords() {
  const std::scoped_lock lock(process_mutex());
  if (place_ != nullptr) place_->store(0, std::memory_order_relaxed);
  if (std::ranges::all_of(helpers_sockets, is_free)) replace_handlers(say_last_words, SIG_DFL);
}

}  // namespace shoal::os
