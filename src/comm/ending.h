#pragma once

#include <memory>

#include "comm/shm/health.h"

// The root of a small broadcast does not wait for the others. If it makes no further call, a
// mismatch shows only as its group or its process ends. It is then printed, and fails the process.
namespace shoal::comm {

/// Has end_groups() look at it, for as long as it lives.
void watch_ending(std::weak_ptr<Health> group);

void end_group(Health& group) noexcept;

/// Runs at an exit with status 0. Returns whether any group of this process has ended badly.
bool end_groups();

}  // namespace shoal::comm
