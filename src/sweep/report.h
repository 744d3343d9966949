#pragma once

#include <string>

#include "sweep/sweep.h"

namespace shoal::cli {

std::string sweep_tables(const tile::Sweep& sweep, const os::Topology& topology);
std::string sweep_svg(const tile::Sweep& sweep, const os::Topology& topology);

}  // namespace shoal::cli
