#pragma once

#include <memory>

#include "comm/coll/collectives.h"

namespace shoal::comm {

/// For a group whose ranks are its local ranks.
std::unique_ptr<Collectives> on_one_node(const RankMap& rank_map, Channel& channel);

}  // namespace shoal::comm
