#pragma once

#include "comm/blocks.h"
#include "comm/nodes/crossing.h"

namespace shoal::comm::across {

void all_gather(Crossing& crossing, const View& in, const View& out, const Blocks& blocks);

}  // namespace shoal::comm::across
