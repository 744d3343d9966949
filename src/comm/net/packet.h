#pragma once

#include <cstdint>
#include <cstring>

#include "comm/core/view.h"
#include "comm/net/transport.h"

// What shoal puts into packets.
namespace shoal::comm {

/// Every packet carries it. Raise it with any change to the packets or to the algorithms between
/// nodes.
inline constexpr std::uint32_t wire_version = 5;

/// Each kind of packet from one sender in one group is a queue of its own.
enum class PacketKind : std::uint8_t {
  opening,  ///< A call's description, and a small one's data.
  part,     ///< Data, or a node's share of a reduction.
  result,   ///< A finished reduction.
  ack,      ///< A part has been used, so another may be sent.
  mail,     ///< A frame of a message.
  credit,   ///< Room for further frames.
  // The router handles the rest itself.
  ping,
  farewell,  ///< A ping from a process that has left all groups.
  here,
  gone,
  failure,
};

/// The first bytes of a packet. Every version of shoal must keep the first two fields.
struct alignas(64) Envelope {
  std::uint32_t version;
  std::uint32_t payload_bytes;
  std::uint64_t group;
  PacketKind kind;
};
static_assert(sizeof(Envelope) == envelope_bytes);

/// The id under which processes that end ask about each other, and not about a group.
inline constexpr std::uint64_t no_group = 0;

/// The largest packet, and room for one more envelope.
inline constexpr std::size_t largest_allocation = largest_payload + (2 * envelope_bytes);

/// Its bytes are not set. Large ones are reused, since fresh memory costs more than a transfer.
Packet allocate_packet(std::size_t bytes);

/// Its envelope is written, and its payload is not.
Packet make_packet(std::uint64_t group, PacketKind kind, std::size_t payload_bytes);

/// Its payload stays where it lies.
Packet lend_packet(std::uint64_t group, PacketKind kind, std::span<const std::byte> payload);

inline Envelope envelope_of(const std::byte* packet) {
  Envelope envelope{};
  std::memcpy(&envelope, packet, sizeof(envelope));
  return envelope;
}

inline View payload_of(const Packet& packet, DType dtype = DType::uint8) {
  return {packet.payload().data(), packet.payload().size() / kernels::size_of(dtype), dtype};
}

/// The trivially copyable value at the front of the payload.
template <class T>
T value_in(const Packet& packet) {
  T value{};
  std::memcpy(static_cast<void*>(&value), payload_of(packet).data(), sizeof(T));
  return value;
}

}  // namespace shoal::comm
