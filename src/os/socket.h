#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string_view>

#include "os/fd.h"

// Except for reserve_port(): packet sockets in Linux's abstract namespace, which leaves no file
// behind. Names are private to the user, both ends check each other's user id, and no call blocks.
namespace shoal::os {

/// Listens under `name`. Returns no descriptor if this user has taken the name, and throws if
/// another has.
Fd listen_on(std::string_view name);

/// The next waiting connection of this user, or no descriptor. Other users' are dropped.
Fd accept_from(const Fd& listener);

/// Returns no descriptor if nobody accepts under `name` yet. Throws if another user does.
Fd connect_to(std::string_view name);

struct SocketPair {
  Fd receiver;
  Fd sender;  ///< Unlike all others, it waits while the socket is full.
};

/// Two connected packet sockets without a name.
SocketPair make_socket_pair();

/// Sends one packet, with `attachment` if that is open. Returns false if the other end has closed.
bool send_packet(const Fd& socket, std::span<const std::byte> bytes, const Fd& attachment = {});

struct Packet {
  std::size_t length =
      0;  ///< As sent, even if the buffer was shorter. Zero if the peer has closed.
  Fd attachment;
};

/// Receives one packet into `buffer`, or nothing if none is waiting.
std::optional<Packet> receive_packet(const Fd& socket, std::span<std::byte> buffer);

/// The process that has made the pair of sockets with this descriptor, or 0 if that is outside this
/// one's container. Nothing if it is no local socket.
std::optional<int> maker_of_socket(int descriptor);

struct Port {
  Fd holder;
  int number;
};

/// Finds a free TCP port. While `holder` is open, the kernel gives it to nobody who asks for any
/// port, yet a server that asks for this one with SO_REUSEADDR gets it.
Port reserve_port();

}  // namespace shoal::os
