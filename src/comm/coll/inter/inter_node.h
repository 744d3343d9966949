#pragma once

#include <memory>

#include "comm/coll/collectives.h"
#include "comm/net/group_link.h"

namespace shoal::comm {

std::unique_ptr<Collectives> on_many_nodes(const RankMap& rank_map, Channel& channel,
                                           const GroupLink& group_link);

}  // namespace shoal::comm
