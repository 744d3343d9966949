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
#include "trace/session.h"

namespace shoal::launch {
namespace {

void forward(int signal, const os::Guardian& guardian) {
  if (signal == SIGPIPE) return;
  os::write_all(guardian.lifeline.get(), std::string(1, static_cast<char>(signal)));
  if (signal == SIGTSTP) os::signal_process(os::process_id(), SIGSTOP);
}

struct Outcome {
  os::Ending ending;  ///< Of the guardian.
  bool saw_ctrl_c;
};

Outcome forward_signals(const os::SignalQueue& signals, const os::Guardian& guardian) {
  bool saw_ctrl_c = false;
  for (;;) {
    os::readable(std::array{signals.fd()}, os::forever);
    while (const auto signal = signals.take()) {
      if (signal->number == SIGCHLD) {
        const auto ended = os::collect_child(guardian.pid);
        if (!ended) continue;
        return {ended->ending, saw_ctrl_c};
      }
      if (signal->number == SIGINT && signal->sender == 0) saw_ctrl_c = true;
      forward(signal->number, guardian);
    }
  }
}

bool save(trace::JobTrace& timeline, bool has_failed) {
  try {
    timeline.write(has_failed);
    return true;
  } catch (const Error& error) {
    os::warn(error.what());
    return false;
  }
}

}  // namespace

int run(const Job& job) {
  os::fill_standard_streams();
  std::optional<trace::JobTrace> timeline;
  if (!job.trace_file.empty()) {
    timeline.emplace(job.trace_file, job.ranks);
    os::set_variables({{std::string(trace::address_variable), timeline->address()}});
  }
  // Rank 0 is outside the terminal's job control, and would take the shell's input.
  os::drop_input_if_in_background();
  const os::SignalQueue signals(
      {SIGCHLD, SIGPIPE, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGTSTP, SIGCONT});
  os::adopt_orphans();
  const os::Guardian guardian = os::start_guardian([&](const os::Fd& lifeline) {
    timeline.reset();  // This copy would keep its memory alive after the job.
    return supervise(job, lifeline);
  });
  const auto [ending, saw_ctrl_c] = forward_signals(signals, guardian);
  if (ending.signal != 0) {
    os::end_descendants();
    os::warn("the process that supervises the ranks " + ending.describe());
  }
  const bool is_saved = !timeline || save(*timeline, !ending.clean());
  if (!is_saved) os::end_descendants();
  // A shell script stops at Ctrl-C only if the running command dies of it.
  if (saw_ctrl_c && ending.code == 128 + SIGINT) os::die_of(SIGINT);
  return ending.clean() && !is_saved ? 1 : ending.shell_status();
}

}  // namespace shoal::launch
