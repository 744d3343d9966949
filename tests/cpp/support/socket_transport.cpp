#include "support/socket_transport.h"

#include <fmt/format.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <cerrno>
#include <deque>
#include <list>
#include <map>

#include "os/fd.h"

namespace shoal::test {
namespace {

using comm::Packet;

struct Header {
  int sender;
  std::uint32_t bytes;
};

// Returns the socket if `act`, which is bind or connect, succeeds.
os::Fd open_socket(const std::string& key, int address, decltype(connect) act) {
  os::Fd fd = os::checked_fd(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0), "opening a socket");
  sockaddr_un name{.sun_family = AF_UNIX, .sun_path = {}};
  fmt::format_to(&name.sun_path[1], "shoal-test/{}/{}", key, address);
  return act(fd.get(), reinterpret_cast<sockaddr*>(&name), sizeof(name)) == 0 ? std::move(fd)
                                                                              : os::Fd();
}

// A header and then a packet, on their way through a socket.
struct Transfer {
  Header header{.sender = -1, .bytes = 0};
  Packet packet{};
  std::shared_ptr<void> ticket{};
  std::size_t done = 0;

  std::span<std::byte> rest() {
    if (done < sizeof(header)) return std::as_writable_bytes(std::span(&header, 1)).subspan(done);
    const std::size_t at = done - sizeof(header);
    if (at < packet.bytes) return std::span(packet.data.get(), packet.bytes).subspan(at);
    return std::span(const_cast<std::byte*>(packet.lent.data()), packet.lent.size())
        .subspan(at - packet.bytes);
  }
};

class SocketTransport final : public comm::Transport {
 public:
  SocketTransport(std::string key, int address)
      : key_(std::move(key)), address_(address), door_(open_socket(key_, address, bind)) {
    if (listen(door_.get(), 1024) != 0) os::throw_errno("listening");
  }

  void send(comm::Outgoing each, Listener& /*listener*/) override {
    const auto [link, is_new] = outgoing_.try_emplace(each.address);
    if (is_new) link->second.socket = open_socket(key_, each.address, connect);
    const Header header{address_,
                        static_cast<std::uint32_t>(each.packet.bytes + each.packet.lent.size())};
    link->second.queue.push_back({header, std::move(each.packet), std::move(each.ticket)});
  }

  [[nodiscard]] bool needs_polls() const override { return true; }

  bool poll(Listener& listener) override {
    moved_ = false;
    while (os::Fd socket{accept4(door_.get(), nullptr, nullptr, SOCK_NONBLOCK)}) {
      incoming_.push_back({std::move(socket)});
    }
    incoming_.remove_if([&](Incoming& link) { return !read(link, listener); });
    for (auto& [address, link] : outgoing_) {
      if (write(link)) continue;
      link.queue.clear();
      listener.lose(address, "closed its connection");
    }
    return moved_;
  }

  [[nodiscard]] bool busy() const override {
    return std::ranges::any_of(outgoing_, [](auto& link) { return !link.second.queue.empty(); }) ||
           std::ranges::any_of(incoming_, [](auto& link) { return link.transfer.done > 0; });
  }

 private:
  struct Incoming {
    os::Fd socket;
    Transfer transfer{};
  };
  struct Outgoing {
    os::Fd socket;
    std::deque<Transfer> queue;
  };

  // These two return false once the other end has closed.
  bool read(Incoming& link, Listener& listener) {
    for (Transfer& next = link.transfer;;) {
      const ssize_t bytes = recv(link.socket.get(), next.rest().data(), next.rest().size(), 0);
      if (bytes <= 0) return bytes < 0 && errno == EAGAIN;
      moved_ = true;
      next.done += static_cast<std::size_t>(bytes);
      if (next.done == sizeof(Header)) next.packet = listener.allocate(next.header.bytes);
      if (!next.rest().empty()) continue;
      const Transfer whole = std::exchange(next, {});
      listener.deliver(whole.header.sender, whole.packet);
    }
  }

  bool write(Outgoing& link) {
    while (!link.queue.empty()) {
      Transfer& next = link.queue.front();
      const ssize_t bytes =
          ::send(link.socket.get(), next.rest().data(), next.rest().size(), MSG_NOSIGNAL);
      if (bytes < 0) return errno == EAGAIN;
      moved_ = true;
      next.done += static_cast<std::size_t>(bytes);
      if (next.rest().empty()) link.queue.pop_front();
    }
    return true;
  }

  std::string key_;
  int address_;
  os::Fd door_;
  std::list<Incoming> incoming_;
  std::map<int, Outgoing> outgoing_;
  bool moved_ = false;
};

}  // namespace

std::shared_ptr<comm::Transport> socket_transport(const std::string& key, int address) {
  return std::make_shared<SocketTransport>(key, address);
}

}  // namespace shoal::test
