#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>

#include "os/hints.h"
#include "pool/shared/blob_store.h"
#include "pool/shared/bytes.h"
#include "pool/shared/segment.h"

// A ring from one worker to the parent. A record becomes visible whole, with one store, so a
// worker's death neither tears one nor loses one that it had sent.
namespace shoal::pool {

/// What became of an item.
enum class Outcome : std::uint8_t {
  value,
  error,
  dropped,        ///< Its job had ended, so the worker passed over the rest of the task.
  start_failure,  ///< Of the worker itself.
  timing,         ///< No result, but a Timing for the one that follows.
  unmoved,        ///< Its data could not be moved. From here on, the body is a text.
  crashed,
  timed_out,
  cancelled,
  stopped,  ///< The pool was terminated, or cannot go on.
};

struct Record {
  std::uint64_t ticket;
  Outcome outcome;
  std::string_view wire;  ///< Of one message.
};

/// Either end of a slot's ring. A record that is too long for it goes through the worker's store.
class ResultRing {
 public:
  ResultRing(const Segment& segment, int worker, BlobStore& store)
      : segment_(segment), slot_(segment.slot(worker)), store_(store) {}

  /// Waits for room, unless the pool stops. Returns the room that the record took. It calls
  /// `may_wait` first, unless it is sure to be quick.
  template <class MayWait>
  std::size_t send(const Record& record, MayWait may_wait) {
    const std::uint64_t start = slot_.written.load(std::memory_order_relaxed);
    const std::size_t length = length_of(record.wire.size());
    if (start + length > direct_until_) {
      may_wait();
      return send_slowly(record);
    }
    // The next claim would wait for these stores, and the parent has read their lines last.
    os::prefetch_to_write(place_of(start + bytes_ahead));
    write_prefix(start, record, false);
    std::memcpy(place_of(start) + sizeof(Prefix), record.wire.data(), record.wire.size());
    // Release: pairs with the acquire in receive().
    slot_.written.store(start + length, std::memory_order_release);
    return length;
  }

  /// Waits until the parent has received all that was sent, unless the pool stops.
  void wait_until_received() {
    wait_for_room(slot_.written.load(std::memory_order_relaxed) + result_ring_bytes);
    direct_until_ = 0;
  }

  /// Gives `accept` each record that has been sent.
  template <class Accept>
  void receive(Accept accept) {
    const std::uint64_t end = slot_.written.load(std::memory_order_acquire);
    std::uint64_t position = slot_.read.load(std::memory_order_relaxed);
    if (position == end) return;
    while (position != end) {
      Prefix prefix{};
      std::memcpy(&prefix, place_of(position), sizeof(prefix));
      const std::size_t length = length_of(prefix.size);
      const bool is_whole =
          !prefix.is_stored && (position % result_ring_bytes) + length <= result_ring_bytes;
      const std::string_view direct(place_of(position) + sizeof(prefix), prefix.size);
      accept(Record{prefix.ticket, prefix.outcome, is_whole ? direct : gather(position, prefix)});
      position += length;
    }
    // Release: pairs with the acquire in wait_for_room().
    slot_.read.store(end, std::memory_order_release);
    slot_.room.ring();
  }

 private:
  struct Prefix {
    std::uint64_t ticket;
    std::uint32_t size;
    Outcome outcome;
    bool is_stored;  ///< Whether what follows is only a Blob.
  };
  static_assert(sizeof(Prefix) == 16);

  static constexpr std::size_t bytes_ahead = 256;

  // A multiple of the prefix, so that none wraps round the end.
  static std::size_t length_of(std::size_t size) {
    return (size + (2 * sizeof(Prefix)) - 1) / sizeof(Prefix) * sizeof(Prefix);
  }

  [[nodiscard]] char* place_of(std::uint64_t position) const {
    return &slot_.result_ring[position % result_ring_bytes];
  }

  void write_prefix(std::uint64_t position, const Record& record, bool is_stored) const {
    new (place_of(position)) Prefix{record.ticket, static_cast<std::uint32_t>(record.wire.size()),
                                    record.outcome, is_stored};
  }

  std::size_t send_slowly(Record record);
  bool wait_for_room(std::uint64_t end);
  std::string_view gather(std::uint64_t position, Prefix prefix);

  const Segment& segment_;
  Slot& slot_;
  BlobStore& store_;
  std::uint64_t direct_until_ = 0;  ///< Up to here the ring is free, and does not wrap.
  Bytes gathered_;
};

}  // namespace shoal::pool
