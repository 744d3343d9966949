#pragma once

#include <span>

#include "plot/picture.h"
#include "sched/model/schedule.h"

namespace shoal::plot {

/// The schedules, one below the other on one time axis, with a row for each worker. There must be
/// at least one.
Picture timeline(std::span<const sched::Schedule> schedules);

}  // namespace shoal::plot
