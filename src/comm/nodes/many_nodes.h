#pragma once

#include <memory>

#include "comm/collectives.h"
#include "comm/nodes/uplink.h"

namespace shoal::comm {

std::unique_ptr<Collectives> on_many_nodes(const Roster& roster, Channel& channel,
                                           const Uplink& uplink);

}  // namespace shoal::comm
