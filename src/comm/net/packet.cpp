#include "comm/net/packet.h"

#include <mutex>
#include <new>
#include <vector>

#include "os/self.h"

namespace shoal::comm {
namespace {

constexpr std::align_val_t alignment{64};
constexpr std::size_t smallest_reused = std::size_t{64} * 1024;
constexpr std::size_t most_spares = 32;

// Each has room for the largest packet, but only the pages that were used take memory.
std::vector<std::byte*>& spares() {
  static auto& list = *new std::vector<std::byte*>;  // Never destroyed: threads outlive statics.
  return list;
}

std::byte* allocate(std::size_t bytes) {
  return static_cast<std::byte*>(::operator new(bytes, alignment));
}
void release(std::byte* data) { ::operator delete(data, alignment); }

std::byte* take_spare() {
  const std::scoped_lock lock(os::process_mutex());
  spares().reserve(most_spares);
  if (spares().empty()) return nullptr;
  std::byte* data = spares().back();
  spares().pop_back();
  return data;
}

void keep_spare(std::byte* data) {
  std::unique_lock lock(os::process_mutex());
  if (spares().size() < most_spares) return spares().push_back(data);
  lock.unlock();
  release(data);
}

}  // namespace

Packet allocate_packet(std::size_t bytes) {
  if (bytes < smallest_reused || bytes > largest_allocation)
    return {{allocate(bytes), release}, bytes};
  std::byte* spare = take_spare();
  return {{spare != nullptr ? spare : allocate(largest_allocation), keep_spare}, bytes};
}

Packet make_packet(std::uint64_t group, PacketKind kind, std::size_t payload_bytes) {
  Packet packet = allocate_packet(sizeof(Envelope) + payload_bytes);
  std::memset(packet.data.get(), 0, sizeof(Envelope));
  new (packet.data.get())
      Envelope{wire_version, static_cast<std::uint32_t>(payload_bytes), group, kind};
  return packet;
}

Packet lend_packet(std::uint64_t group, PacketKind kind, std::span<const std::byte> payload) {
  Packet packet = make_packet(group, kind, 0);
  reinterpret_cast<Envelope*>(packet.data.get())->payload_bytes =
      static_cast<std::uint32_t>(payload.size());
  packet.lent = payload;
  return packet;
}

}  // namespace shoal::comm
