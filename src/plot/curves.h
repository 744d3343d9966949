#pragma once

#include "plot/picture.h"
#include "sched/model/schedule.h"

namespace shoal::plot {

/// Chunk size, chunk count, naive over stdlib size, and RDE, for every number of equal items up to
/// the model's.
Picture curves(const sched::Model& model);

}  // namespace shoal::plot
