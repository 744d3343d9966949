#pragma once

#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <thread>

#include "os/wait.h"

namespace shoal::mpi {

/// A thread for MPI's blocking calls. Those know no deadline and no Ctrl-C, so a caller may have to
/// leave it inside one. It must never be destroyed.
class Aside {
 public:
  /// Between jobs, the thread calls `poll`, which says how soon to do so again.
  explicit Aside(os::Seconds (*poll)());

  [[nodiscard]] std::thread::id id() const { return thread_.get_id(); }

  std::future<void> submit(std::function<void()> job);
  /// Returns whether the job is done. It yields to Ctrl-C.
  bool wait_for(const std::future<void>& job, os::Seconds timeout);

  /// Makes the thread poll now.
  void wake();

 private:
  [[noreturn]] void work(os::Seconds (*poll)());

  os::Bell wakes_;
  os::Bell finishes_;
  std::mutex mutex_;  ///< Guards the next two.
  std::deque<std::packaged_task<void()>> jobs_;
  bool is_woken_ = false;
  std::thread thread_;
};

}  // namespace shoal::mpi
