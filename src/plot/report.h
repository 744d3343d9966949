#pragma once

#include <span>
#include <string>

#include "sched/model/schedule.h"

namespace shoal::plot {

/// A table of schedules of one model, with what its costs are like and a chunk size for them.
std::string report(std::span<const sched::Schedule> schedules);

}  // namespace shoal::plot
