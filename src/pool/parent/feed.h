#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>

#include "pool/parent/dispatcher.h"

namespace shoal::pool {

enum class Feeding : std::uint8_t { going, blocked, done };

/// How long an item may wait for others to be read.
inline constexpr double longest_batch_seconds = 200e-6;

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

/// Feeds a job from a source that may block before any item, such as a generator.
///
/// Submitting items one by one takes several times as long as the quickest of them. So once a
/// source has been quick for a while, its items wait for a batch to fill. Should it then block, the
/// supervisor submits them.
class PatientFeed {
 public:
  PatientFeed(std::shared_ptr<Job> job, std::shared_ptr<BlobStore> store)
      : job_(std::move(job)), batch_(std::make_shared<Batch>(std::move(store))) {}

  /// Like pool::feed(). `fetch` gets an item, or returns false if there are no more. `write` then
  /// writes that item, and returns whether it is known to be the last.
  template <class Fetch, std::invocable<MessageWriter&> Write>
  Feeding feed(Dispatcher& dispatcher, Fetch fetch, Write write) {
    const auto room = dispatcher.room_for(*job_);
    if (!room || *room == 0) return room ? Feeding::blocked : Feeding::done;
    const bool is_chunk = job_->options.chunk != 0;
    const std::uint64_t wanted = is_chunk ? *room : std::min(1 + (streak_ / 8), *room);
    const double start = os::now();
    std::uint64_t read = 0;
    bool has_more = true;
    while (has_more && read < wanted) {
      has_more = fetch();
      if (!has_more) break;
      const std::scoped_lock lock(batch_->mutex);
      has_more = !write(batch_->items);
      if (++read == wanted || is_chunk) continue;
      if (batch_->items.bytes() >= large_bytes) break;
      if (batch_->items.count() == 1) dispatcher.submit_soon(job_, batch_);
    }
    const bool was_quick = os::now() - start < longest_batch_seconds;
    streak_ = was_quick ? std::min(streak_ + read, 8 * largest_batch) : streak_ / 2;
    const std::scoped_lock lock(batch_->mutex);
    dispatcher.submit(*job_, batch_->items, !has_more);
    return has_more ? Feeding::going : Feeding::done;
  }

 private:
  std::shared_ptr<Job> job_;
  std::shared_ptr<Batch> batch_;
  std::uint64_t streak_ = 0;  ///< Items that have come quickly.
};

}  // namespace shoal::pool
