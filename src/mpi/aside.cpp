#include "mpi/aside.h"

#include <algorithm>
#include <utility>

#include "os/self.h"

namespace shoal::mpi {

Aside::Aside(os::Seconds (*poll)())
    : thread_(os::start_thread("shoal-mpi", [this, poll] { work(poll); })) {}

std::future<void> Aside::submit(std::function<void()> job) {
  std::unique_lock lock(mutex_);
  std::future<void> outcome = jobs_.emplace_back(std::move(job)).get_future();
  lock.unlock();
  wakes_.ring();
  return outcome;
}

bool Aside::wait_for(const std::future<void>& job, os::Seconds timeout) {
  const auto is_done = [&] { return job.wait_for(os::Seconds(0)) == std::future_status::ready; };
  os::Checks checks;
  while (!finishes_.sleep_unless(is_done, os::check_interval) && checks.elapsed() < timeout) {
    checks.due();
  }
  return is_done();
}

void Aside::wake() {
  std::unique_lock lock(mutex_);
  is_woken_ = true;
  lock.unlock();
  wakes_.ring();
}

void Aside::work(os::Seconds (*poll)()) {
  for (;;) {
    std::packaged_task<void()> job;
    const auto take = [&] {
      const std::scoped_lock lock(mutex_);
      if (jobs_.empty()) return std::exchange(is_woken_, false);
      job = std::move(jobs_.front());
      jobs_.pop_front();
      return true;
    };
    wakes_.sleep_unless(take, std::min(poll(), os::Seconds(3600)));
    if (!job.valid()) continue;
    job();
    finishes_.ring();
  }
}

}  // namespace shoal::mpi
