#include "pool/shared/result_ring.h"

#include <algorithm>

namespace shoal::pool {
namespace {

constexpr std::size_t longest_record = result_ring_bytes / 2;

std::size_t before_wrap(std::uint64_t position) {
  return result_ring_bytes - (position % result_ring_bytes);
}

}  // namespace

bool ResultRing::wait_for_room(std::uint64_t end) {
  std::uint64_t free_until = 0;
  const auto has_room = [&] {
    free_until = slot_.read.load(std::memory_order_acquire) + result_ring_bytes;
    return end <= free_until;
  };
  while (!has_room()) {
    if (segment_.is_stopping()) return false;
    segment_.announce_results();
    slot_.room.sleep_unless(has_room, os::check_interval);
  }
  direct_until_ = std::min(free_until, end + before_wrap(end));
  return true;
}

std::size_t ResultRing::send_slowly(Record record) {
  Blob blob;
  if (record.wire.size() > longest_record) {
    blob = store_.put(std::as_bytes(std::span(record.wire)));
    record.wire = {reinterpret_cast<const char*>(&blob), sizeof(blob)};
  }
  const std::uint64_t start = slot_.written.load(std::memory_order_relaxed);
  const std::size_t length = length_of(record.wire.size());
  if (!wait_for_room(start + length)) return 0;
  write_prefix(start, record, blob.size != 0);
  const std::uint64_t position = start + sizeof(Prefix);
  const std::size_t first = record.wire.copy(place_of(position), before_wrap(position));
  record.wire.copy(place_of(0), result_ring_bytes, first);
  slot_.written.store(start + length, std::memory_order_release);
  return length;
}

std::string_view ResultRing::gather(std::uint64_t position, Prefix prefix) {
  position += sizeof(Prefix);
  const std::size_t first = std::min<std::size_t>(prefix.size, before_wrap(position));
  gathered_.truncate(0);
  gathered_.append({place_of(position), first});
  gathered_.append({place_of(0), prefix.size - first});
  if (!prefix.is_stored) return gathered_.from(0);
  std::string_view bytes = gathered_.from(0);
  const MappedBlob stored = store_.adopt(take<Blob>(bytes));
  gathered_.truncate(0);
  gathered_.append({static_cast<const char*>(stored.memory.get()), stored.size});
  return gathered_.from(0);
}

}  // namespace shoal::pool
