#include "pool/shared/lending.h"

#include <array>
#include <span>

#include "os/shared_memory.h"
#include "os/socket.h"

namespace shoal::pool {

os::Fd borrow_file(const Segment& segment, const os::Fd& requests, std::uint64_t inode) {
  const auto bytes = std::as_writable_bytes(std::span(&inode, 1));
  os::SocketPair answer = os::make_socket_pair();
  if (!os::send_packet(requests, bytes, answer.sender)) return {};
  answer.sender = {};
  segment.call_supervisor();
  while (!segment.is_stopping()) {
    os::readable(std::array{answer.receiver.get()}, os::check_interval);
    if (auto packet = os::receive_packet(answer.receiver, bytes)) {
      return std::move(packet->attachment);
    }
  }
  return {};
}

void lend_files(const os::Fd& requests) {
  std::uint64_t inode = 0;
  const auto bytes = std::as_writable_bytes(std::span(&inode, 1));
  for (;;) {
    const auto request = os::receive_packet(requests, bytes);
    if (!request || request->length == 0) return;
    const auto memory = os::SharedMemory::with_inode(inode);
    if (memory && request->attachment) os::send_packet(request->attachment, bytes, memory->file());
  }
}

}  // namespace shoal::pool
