#pragma once

#include "launch/launch.h"
#include "os/fd.h"

namespace shoal::launch {

/// The guardian's work: starts the ranks, and returns the job's status once they have all ended or
/// `lifeline` has closed. Each byte on the lifeline is a signal to forward.
int supervise(const Job& job, const os::Fd& lifeline);

}  // namespace shoal::launch
