#pragma once

#include "comm/coll/inter/net_call.h"
#include "comm/core/blocks.h"

namespace shoal::comm::inter {

void all_gather(NetCall& net_call, const View& in, const View& out, const Blocks& blocks);

}  // namespace shoal::comm::inter
