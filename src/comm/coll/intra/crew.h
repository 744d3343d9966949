#pragma once

#include <atomic>
#include <cstddef>
#include <thread>
#include <vector>

#include "comm/core/blocks.h"
#include "comm/shm/tuning.h"
#include "os/function_ref.h"
#include "os/self.h"
#include "os/wait.h"

namespace shoal::comm {

/// The threads with which a rank copies and adds during one large call. Only the calling thread
/// deals with the peers. It never waits for a helper that has not begun a part, so a helper whose
/// CPU is busy costs nothing.
class Crew {
 public:
  Crew() = default;
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;
  ~Crew() {
    if (!helpers_.empty()) dismiss();
  }

  /// Whether a call of `bytes` is large enough. Its rounds should then fill their windows.
  static bool suits(const Tuning& tuning, std::size_t bytes) {
    return tuning.threads > 1 && bytes / 2 >= tuning.bytes_per_thread;
  }

  /// Starts the helpers, unless the call is too small or runs beside the program's own work.
  void hire(const Tuning& tuning, std::size_t bytes) {
    if (suits(tuning, bytes) && !os::on_own_thread()) start(tuning, bytes);
  }

  /// Calls `work`, which must not throw, on parts of `range` that are whole cache lines apart.
  template <class Work>
  void share(Range range, const Work& work) {
    helpers_.empty() ? work(range) : share_out(range, work);
  }

 private:
  void start(const Tuning& tuning, std::size_t bytes);
  void share_out(Range range, os::FunctionRef<void(Range)> work);
  void take_parts();
  void dismiss();

  std::vector<std::thread> helpers_;
  std::uint32_t fork_generation_ = 0;
  std::size_t smallest_part_ = 0;

  // Stable while any part is unfinished.
  const os::FunctionRef<void(Range)>* work_ = nullptr;
  Range range_;
  std::size_t part_bytes_ = 0;

  std::atomic<std::size_t> unclaimed_{0};
  std::atomic<std::size_t> unfinished_{0};
  std::atomic<bool> is_dismissed_{false};
  os::Bell bell_;
};

}  // namespace shoal::comm
