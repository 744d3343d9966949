#pragma once

#include <memory>

#include "comm/coll/collectives.h"
#include "comm/net/group_link.h"

namespace shoal::comm {

std::unique_ptr<Collectives> on_many_nodes(const Roster& roster, Channel& channel,
                                           const Uplink& uplink);

}  // namespace shoal::comm
