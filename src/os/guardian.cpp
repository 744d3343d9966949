#include "os/guardian.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <exception>

#include "os/process.h"

namespace shoal::os {

Guardian start_guardian(FunctionRef<int(const Fd&)> body) {
  Pipe lifeline = make_pipe();
  const int pid = fork();
  if (pid < 0) throw_errno("start a process");
  if (pid > 0) return {pid, std::move(lifeline.write_end)};

  lifeline.write_end = {};
  setsid();
  prctl(PR_SET_NAME, "job-guardian");  // A kill by the command's name must spare it.
  adopt_orphans();
  int status = 1;
  try {
    status = body(lifeline.read_end);
  } catch (const std::exception& error) {
    warn(error.what());
  }
  end_descendants();
  _exit(status);
}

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
