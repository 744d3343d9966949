#pragma once

#include "os/fd.h"
#include "os/function_ref.h"

namespace shoal::os {

/// A forked process that starts children on its parent's behalf, and adopts their orphans. It has a
/// session of its own, so it outlives even a SIGKILL to its parent's whole process group, and sees
/// that as the end of its lifeline.
struct Guardian {
  int pid;
  Fd lifeline;  ///< A pipe to the guardian.
};

/// The guardian runs `body` with its end of the lifeline, and exits with the status that returns.
/// Unless that is zero, it ends all its descendants first. `body` must return soon after the
/// lifeline closes.
Guardian start_guardian(FunctionRef<int(const Fd& lifeline)> body);

/// For a process that was started by other means: makes it a guardian.
void become_guardian();

/// Ends a guardian's descendants, and then the guardian.
[[noreturn]] void finish_guarding(int status);

/// Has this child killed when `parent`, which must have one thread, dies. False if it has already.
bool die_with(int parent);

/// Makes orphaned descendants children of this process, so that end_descendants() finds them.
void adopt_orphans();

bool has_children();

/// Kills and collects children until none is left.
void end_descendants();

}  // namespace shoal::os
