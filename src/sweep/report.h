#pragma once

#include <string>

#include "sweep/sweep.h"

namespace shoal::sweep {

std::string sweep_tables(const Sweep& sweep, const os::Topology& topology);
std::string sweep_svg(const Sweep& sweep, const os::Topology& topology);

}  // namespace shoal::sweep
