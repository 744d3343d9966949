#include "comm/coll/intra/crew.h"

#include <shoal/error.h>

#include <algorithm>

namespace shoal::comm {

void Crew::start(const Tuning& tuning, std::size_t bytes) {
  fork_generation_ = os::fork_generation();
  smallest_part_ = tuning.piece / 2;
  const auto help = [this] {
    // Relaxed: take_parts() and the join order all else.
    const auto is_over = [this] { return is_dismissed_.load(std::memory_order_relaxed); };
    while (!is_over()) {
      const auto has_news = [&] {
        return unclaimed_.load(std::memory_order_relaxed) > 0 || is_over();
      };
      if (!os::wait_briefly(has_news, [] {})) bell_.sleep_unless(has_news, os::forever);
      take_parts();
    }
  };
  const std::size_t threads = std::min(index(tuning.threads), bytes / tuning.bytes_per_thread);
  helpers_.reserve(threads);
  try {
    while (helpers_.size() + 1 < threads) helpers_.push_back(os::start_thread("shoal-copy", help));
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): fewer threads do the same work.
  }
}

void Crew::share_out(Range range, os::FunctionRef<void(Range)> work) {
  if (range.bytes <= smallest_part_) return work(range);
  work_ = &work;
  range_ = range;
  part_bytes_ = round_up(std::max(divide_up(range.bytes, helpers_.size() + 1), smallest_part_), 64);
  const std::size_t parts = divide_up(range.bytes, part_bytes_);
  unfinished_.store(parts, std::memory_order_relaxed);
  // Release: pairs with the acquire in take_parts().
  unclaimed_.store(parts, std::memory_order_release);
  bell_.ring();
  take_parts();
  // Acquire: pairs with the release in take_parts().
  const auto is_done = [&] { return unfinished_.load(std::memory_order_acquire) == 0; };
  while (!os::wait_briefly(is_done, [] {})) {
  }
}

void Crew::take_parts() {
  for (std::size_t left = unclaimed_.load(std::memory_order_relaxed); left > 0;) {
    if (!unclaimed_.compare_exchange_weak(left, left - 1, std::memory_order_acquire,
                                          std::memory_order_relaxed)) {
      continue;
    }
    (*work_)(range_.stretch(--left, part_bytes_));
    unfinished_.fetch_sub(1, std::memory_order_release);
  }
}

void Crew::dismiss() {
  if (os::fork_generation() != fork_generation_) {
    // A signal handler has forked, and the child has no such threads to join.
    // NOLINTNEXTLINE(bugprone-unused-return-value, clang-analyzer-cplusplus.NewDeleteLeaks)
    return static_cast<void>(new std::vector(std::move(helpers_)));
  }
  is_dismissed_.store(true, std::memory_order_relaxed);
  bell_.ring();
  for (std::thread& helper : helpers_) helper.join();
}

}  // namespace shoal::comm
