#pragma once

#include <concepts>
#include <cstdint>

#include "pool/parent/dispatcher.h"

namespace shoal::pool {

enum class Feeding : std::uint8_t { going, blocked, done };

/// What a source did when it was asked for an item.
enum class Read : std::uint8_t {
  item,
  last_item,
  slow_item,  ///< The next may take a while, so this one should not wait for it.
  nothing,    ///< There are no more.
};

/// Submits one batch of the items that `read` writes to `items`, if the job has room for any.
template <std::invocable<MessageWriter&> ReadItem>
Feeding feed(Dispatcher& dispatcher, Job& job, MessageWriter& items, ReadItem read) {
  const auto room = dispatcher.room_for(job);
  if (!room) return Feeding::done;
  if (*room == 0) return Feeding::blocked;
  const auto wants_more = [&](Read last) {
    if (items.count() >= *room) return false;
    if (job.options.chunk != 0) return last == Read::item || last == Read::slow_item;
    return last == Read::item && items.bytes() < large_bytes;
  };
  Read last = Read::item;
  while (wants_more(last)) last = read(items);
  const bool is_done = last == Read::nothing || last == Read::last_item;
  dispatcher.submit(job, items, is_done);
  return is_done ? Feeding::done : Feeding::going;
}

}  // namespace shoal::pool
