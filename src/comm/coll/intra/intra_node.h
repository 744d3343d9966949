#pragma once

#include <memory>

#include "comm/coll/collectives.h"

namespace shoal::comm {

/// For a group whose ranks are its seats.
std::unique_ptr<Collectives> on_one_node(const Roster& roster, Channel& channel);

}  // namespace shoal::comm
