// The process that the user started only stands in front: it passes signals to a guardian, which
// starts and supervises the ranks. Whichever of the two is killed, the other ends the job.
#include "launch/launch.h"

#include <array>
#include <csignal>

#include "launch/supervisor.h"
#include "os/child.h"
#include "os/guardian.h"
#include "os/self.h"
#include "os/signals.h"
#include "os/streams.h"

namespace shoal::launch {
namespace {

os::Ending forward_signals(const os::SignalQueue& signals, const os::Guardian& guardian) {
  for (;;) {
    os::readable(std::array{signals.fd()}, os::forever);
    while (const auto signal = signals.take()) {
      if (signal->number == SIGCHLD) {
        if (const auto ended = os::collect_child(guardian.pid)) return ended->ending;
      } else if (signal->number != SIGPIPE) {
        os::write_all(guardian.lifeline.get(), std::string(1, static_cast<char>(signal->number)));
        if (signal->number == SIGTSTP) os::signal_process(os::process_id(), SIGSTOP);
      }
    }
  }
}

}  // namespace

int run(const Job& job) {
  os::fill_standard_streams();
  const os::SignalQueue signals(
      {SIGCHLD, SIGPIPE, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGTSTP, SIGCONT});
  os::adopt_orphans();
  const os::Guardian guardian =
      os::start_guardian([&](const os::Fd& lifeline) { return supervise(job, lifeline); });
  const os::Ending ending = forward_signals(signals, guardian);
  if (ending.signal != 0) {
    os::end_descendants();
    os::warn("the process that supervises the ranks " + ending.describe());
  }
  return ending.shell_status();
}

}  // namespace shoal::launch
