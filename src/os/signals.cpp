#include "os/signals.h"

#include <sys/signalfd.h>
#include <unistd.h>

#include <atomic>
#include <bit>
#include <csignal>
#include <cstdint>

namespace shoal::os {
namespace {

// Bit n - 1 is signal n. Relaxed throughout: it publishes nothing else.
std::atomic<std::uint64_t> noted_signals{0};

void note_signal(int signal) {
  noted_signals.fetch_or(std::uint64_t{1} << (signal - 1), std::memory_order_relaxed);
}

}  // namespace

AllSignalsBlocked::AllSignalsBlocked() {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &before_);
}

AllSignalsBlocked::~AllSignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

SignalsNoted::SignalsNoted(std::span<const int> signals) {
  struct sigaction note{};
  note.sa_handler = note_signal;
  note.sa_flags = SA_RESTART;
  before_.reserve(signals.size());
  for (const int signal : signals) {
    struct sigaction before{};
    if (sigaction(signal, &note, &before) == 0) before_.emplace_back(signal, before);
  }
}

SignalsNoted::~SignalsNoted() {
  for (const auto& [signal, before] : before_) sigaction(signal, &before, nullptr);
}

std::optional<int> SignalsNoted::take() {
  const std::uint64_t noted = noted_signals.load(std::memory_order_relaxed);
  if (noted == 0) return std::nullopt;
  const int bit = std::countr_zero(noted);
  noted_signals.fetch_and(~(std::uint64_t{1} << bit), std::memory_order_relaxed);
  return bit + 1;
}

SignalQueue::SignalQueue(std::initializer_list<int> signals) {
  sigset_t set;
  sigemptyset(&set);
  for (const int signal : signals) {
    struct sigaction action{};
    // While SIGCHLD is ignored, children leave no status.
    if (signal == SIGCHLD) sigaction(signal, &action, nullptr);
    sigaction(signal, nullptr, &action);
    if (action.sa_handler != SIG_IGN) sigaddset(&set, signal);
  }
  pthread_sigmask(SIG_BLOCK, &set, nullptr);
  fd_ = checked_fd(signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK), "watch signals");
}

std::optional<SignalQueue::Signal> SignalQueue::take() const {
  signalfd_siginfo info{};
  if (read(fd_.get(), &info, sizeof(info)) != sizeof(info)) return std::nullopt;
  return Signal{static_cast<int>(info.ssi_signo), static_cast<int>(info.ssi_pid)};
}

void signal_process(int pid, int signal) { kill(pid, signal); }

void die_of(int signal) {
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, signal);
  pthread_sigmask(SIG_UNBLOCK, &only, nullptr);
  kill(getpid(), signal);
}

void signal_with_group(int leader, int signal) {
  if (getpgid(leader) != leader) kill(leader, signal);
  kill(-leader, signal);
}

}  // namespace shoal::os
