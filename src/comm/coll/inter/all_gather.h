#pragma once

#include "comm/coll/inter/net_call.h"
#include "comm/core/blocks.h"

namespace shoal::comm::across {

void all_gather(Crossing& crossing, const View& in, const View& out, const Blocks& blocks);

}  // namespace shoal::comm::across
