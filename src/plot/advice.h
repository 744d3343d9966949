#pragma once

#include <string>

#include "sched/model/schedule.h"

// What a measured schedule says about why its map took as long as it did.
namespace shoal::plot {

/// Lines on the workers' CPU time, the bytes that were moved, and the parent's own work.
std::string resources(const sched::Schedule& schedule);

/// One sentence: what limits the map, and what to change.
std::string advice(const sched::Schedule& schedule);

}  // namespace shoal::plot
