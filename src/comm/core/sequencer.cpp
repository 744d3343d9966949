#include "comm/core/sequencer.h"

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
    if (!thread_.joinable()) {
      // Acquire: pairs with the release in work().
      const auto has_work = [this] { return unfinished_.load(std::memory_order_acquire) != 0; };
      thread_ = os::start_thread("shoal-progress", [this] { work(); }, has_work);
    }
    queue_.push_back({std::move(job), completion});
    unfinished_.fetch_add(1, std::memory_order_seq_cst);  // See Caller.
  }
  queue_changed_.notify_one();
  return completion;
}

// A job from one thread may find another thread in a blocking call, whose own waits have deadlines.
void Sequencer::wait_for_caller() {
  const auto is_free = [&] {
    return caller_.load(std::memory_order_seq_cst) == std::thread::id() ||
           caller_is_queued_.load(std::memory_order_acquire);
  };
  if (is_free()) return;
  Stall stall;
  os::wait_until(caller_changed_, is_free,
                 [&](os::Seconds waited) { stall.check_passively(waited); });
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
      wait_for_caller();
      std::exchange(next.job, nullptr)();
    } catch (...) {
      error = std::current_exception();
    }
    // Release: pairs with the load in Caller, whose thread then runs a job itself.
    unfinished_.fetch_sub(1, std::memory_order_release);
    next.completion->finish(std::move(error));
  }
}

}  // namespace shoal::comm
