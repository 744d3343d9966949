#include "comm/sequencer.h"

#include <utility>

#include "os/self.h"

namespace shoal::comm {

Sequencer::~Sequencer() {
  {
    const std::scoped_lock lock(queue_mutex_);
    stopping_ = true;
  }
  queue_changed_.notify_one();
  if (thread_.joinable()) thread_.join();
}

std::shared_ptr<Completion> Sequencer::submit(std::function<void()> job) {
  auto completion = std::make_shared<Completion>();
  {
    const std::scoped_lock lock(queue_mutex_);
    if (!thread_.joinable()) thread_ = os::start_thread("shoal-progress", [this] { work(); });
    queue_.push_back({std::move(job), completion});
    unfinished_.fetch_add(1, std::memory_order_relaxed);
  }
  queue_changed_.notify_one();
  return completion;
}

void Sequencer::work() {
  for (;;) {
    Queued next;
    {
      std::unique_lock lock(queue_mutex_);
      queue_changed_.wait(lock, [&] { return stopping_ || !queue_.empty(); });
      if (queue_.empty()) return;
      next = std::move(queue_.front());
      queue_.pop_front();
    }
    std::exception_ptr error;
    try {
      const std::scoped_lock turn(turn_);
      std::exchange(next.job, nullptr)();
    } catch (...) {
      error = std::current_exception();
    }
    unfinished_.fetch_sub(1, std::memory_order_relaxed);
    next.completion->finish(std::move(error));
  }
}

}  // namespace shoal::comm
