#pragma once

#include <memory>
#include <string>

#include "comm/net/transport.h"

namespace shoal::test {

/// A network over local sockets, so that forked processes can stand for nodes. Like MPI, it moves
/// only when polled. Like Gloo, it reports a closed connection. All processes of `key` must have
/// made theirs before any sends.
std::shared_ptr<comm::Transport> socket_transport(const std::string& key, int address);

}  // namespace shoal::test
