#include "os/signals.h"

#include <sys/signalfd.h>
#include <unistd.h>

#include <csignal>

namespace shoal::os {

AllSignalsBlocked::AllSignalsBlocked() {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &before_);
}

AllSignalsBlocked::~AllSignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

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
