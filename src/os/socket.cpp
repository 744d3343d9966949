#include "os/socket.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <netinet/in.h>
#include <shoal/error.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>

namespace shoal::os {
namespace {

class Address {
 public:
  explicit Address(std::string_view name) {
    const std::string path = fmt::format("shoal/{}/{}", geteuid(), name);
    if (path.size() >= sizeof(address_.sun_path)) throw Error("socket name too long: " + path);
    address_.sun_family = AF_UNIX;
    path.copy(&address_.sun_path[1], path.size());  // The leading zero makes it abstract.
    length_ = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + path.size());
  }

  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address_); }
  [[nodiscard]] socklen_t length() const { return length_; }

 private:
  sockaddr_un address_{};
  socklen_t length_;
};

Fd open_socket() {
  return checked_fd(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0),
                    "open a socket");
}

bool peer_is_same_user(const Fd& socket) {
  ucred peer{};
  socklen_t length = sizeof(peer);
  return getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 &&
         peer.uid == geteuid();
}

// A message of one buffer, with room for one descriptor.
struct Message {
  Message(void* bytes, std::size_t length) : part{bytes, length} {
    header.msg_iov = &part;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = CMSG_LEN(sizeof(int));
  }

  iovec part;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{};
};

}  // namespace

Fd listen_on(std::string_view name) {
  Fd listener = open_socket();
  const Address address(name);
  if (bind(listener.get(), address.get(), address.length()) != 0) {
    if (errno != EADDRINUSE) throw_errno("name a socket");
    connect_to(name);  // Throws if the name is another user's.
    return {};
  }
  if (listen(listener.get(), SOMAXCONN) != 0) throw_errno("listen on a socket");
  return listener;
}

Fd accept_from(const Fd& listener) {
  Fd connection(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (!connection && errno != EAGAIN && errno != EINTR && errno != ECONNABORTED) {
    throw_errno("accept a connection");
  }
  return connection && peer_is_same_user(connection) ? std::move(connection) : Fd();
}

Fd connect_to(std::string_view name) {
  Fd connection = open_socket();
  const Address address(name);
  if (connect(connection.get(), address.get(), address.length()) != 0) {
    if (errno == ECONNREFUSED || errno == EAGAIN || errno == EINTR) return {};
    throw_errno("connect to a socket");
  }
  if (!peer_is_same_user(connection)) {
    throw Error(fmt::format("another user's process holds this job's socket, \"{}\"", name));
  }
  return connection;
}

SocketPair make_socket_pair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw_errno("open a socket");
  }
  fcntl(ends[0], F_SETFL, O_NONBLOCK);
  return {.receiver = Fd(ends[0]), .sender = Fd(ends[1])};
}

bool send_packet(const Fd& socket, std::span<const std::byte> bytes, const Fd& attachment) {
  Message message(const_cast<std::byte*>(bytes.data()), bytes.size());
  if (attachment) {
    const int fd = attachment.get();
    auto* control = reinterpret_cast<cmsghdr*>(message.control.data());
    control->cmsg_level = SOL_SOCKET;
    control->cmsg_type = SCM_RIGHTS;
    control->cmsg_len = CMSG_LEN(sizeof(fd));
    std::memcpy(CMSG_DATA(control), &fd, sizeof(fd));
  } else {
    message.header.msg_controllen = 0;
  }
  if (sendmsg(socket.get(), &message.header, MSG_NOSIGNAL) >= 0) return true;
  if (errno != EPIPE && errno != ECONNRESET) throw_errno("send on a socket");
  return false;
}

namespace {

std::optional<Packet> receive_once(const Fd& socket, std::span<std::byte> buffer) {
  Message message(buffer.data(), buffer.size());
  const ssize_t length = recvmsg(socket.get(), &message.header, MSG_CMSG_CLOEXEC | MSG_TRUNC);
  if (length < 0) {
    if (errno == EAGAIN || errno == EINTR) return std::nullopt;
    if (errno != ECONNRESET) throw_errno("receive on a socket");
    return Packet{};
  }
  Packet packet{.length = static_cast<std::size_t>(length), .attachment = {}};
  const cmsghdr* control = CMSG_FIRSTHDR(&message.header);
  if (control != nullptr && control->cmsg_type == SCM_RIGHTS) {
    int fd = -1;
    std::memcpy(&fd, CMSG_DATA(control), sizeof(fd));
    packet.attachment = Fd(fd);
  }
  return packet;
}

}  // namespace

std::optional<Packet> receive_packet(const Fd& socket, std::span<std::byte> buffer) {
  auto packet = receive_once(socket, buffer);
  // If the peer sends and closes during a call, the kernel can report the end before the packet.
  if (packet && packet->length == 0) return receive_once(socket, buffer);
  return packet;
}

std::optional<int> maker_of_socket(int descriptor) {
  int domain = 0;
  ucred maker{};
  socklen_t length = sizeof(domain);
  if (getsockopt(descriptor, SOL_SOCKET, SO_DOMAIN, &domain, &length) != 0 || domain != AF_UNIX)
    return std::nullopt;
  length = sizeof(maker);
  if (getsockopt(descriptor, SOL_SOCKET, SO_PEERCRED, &maker, &length) != 0) return std::nullopt;
  return maker.pid;
}

Port reserve_port() {
  Fd holder = checked_fd(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "open a socket");
  sockaddr_in address{};
  address.sin_family = AF_INET;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t length = sizeof(address);
  const int on = 1;
  if (bind(holder.get(), generic, length) != 0 ||
      getsockname(holder.get(), generic, &length) != 0 ||
      setsockopt(holder.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) != 0) {
    throw_errno("find a free port");
  }
  return {std::move(holder), ntohs(address.sin_port)};
}

}  // namespace shoal::os
