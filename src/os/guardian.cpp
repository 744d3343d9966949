#include "os/guardian.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <exception>

#include "os/child.h"
#include "os/process.h"
#include "os/self.h"

namespace shoal::os {

Guardian start_guardian(FunctionRef<int(const Fd&)> body) {
  Pipe lifeline = make_pipe();
  const int pid = fork_process();
  if (pid > 0) return {pid, std::move(lifeline.write_end)};

  lifeline.write_end = {};
  become_guardian();
  int status = 1;
  try {
    status = body(lifeline.read_end);
  } catch (const std::exception& error) {
    warn(error.what());
  }
  if (status == 0) _exit(0);
  finish_guarding(status);
}

void become_guardian() {
  setsid();
  set_process_name("job-guardian");  // A kill by the command's name must spare it.
  adopt_orphans();
}

void finish_guarding(int status) {
  end_descendants();
  _exit(status);
}

bool die_with(int parent) { return prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent; }

void adopt_orphans() { prctl(PR_SET_CHILD_SUBREAPER, 1); }

bool has_children() {
  siginfo_t ignored{};
  return waitid(P_ALL, 0, &ignored, WEXITED | WNOHANG | WNOWAIT) == 0;
}

void end_descendants() {
  for (;;) {
    const int collected = waitpid(-1, nullptr, WNOHANG);
    if (collected < 0) return;
    if (collected > 0) continue;
    // The id of a child cannot be reused before it is collected, so this hits no stranger. Each
    // round adopts the next generation.
    bool killed_any = false;
    for (const int child : children_of(getpid()))
      killed_any = kill(child, SIGKILL) == 0 || killed_any;
    if (!killed_any) return;  // What is left runs as another user.
    waitpid(-1, nullptr, 0);
  }
}

}  // namespace shoal::os
