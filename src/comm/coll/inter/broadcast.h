#pragma once

#include "comm/coll/collectives.h"
#include "comm/net/group_link.h"

namespace shoal::comm::inter {

void broadcast(Collectives& all, const GroupLink& group_link, const View& data, int root);

/// See Collectives::spread().
void spread(Collectives& all, const GroupLink& group_link, const View& source, std::size_t bytes,
            int root, Collectives::Sink sink);

}  // namespace shoal::comm::inter
