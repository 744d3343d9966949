#pragma once

#include <memory>

#include "comm/messages/pipe.h"
#include "comm/net/group_link.h"

namespace shoal::comm {

/// For the messages to and from `rank`, which is on another node.
std::unique_ptr<Pipe> pipe_to(const GroupLink& group_link, int rank);

}  // namespace shoal::comm
