#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "os/function_ref.h"

// Finds a deadlock in what processes say about their waits. Nothing here has an effect.
namespace shoal::comm {

/// One thread's wait for other processes of its node.
struct Wait {
  std::string text{};  ///< Such as `rank 0 (process 12) waits for rank 1 in barrier, call 3 ...`.
  std::vector<int> pids{};
  bool for_any = false;  ///< One of them can end it. Otherwise it needs all.
  bool is_send = false;
  std::uint64_t joining = 0;  ///< Processes that join the same group do not wait for each other.
  std::uint64_t timeout = 0;  ///< In whole seconds.
};

/// What a process says about itself while all that it does in shoal is to wait.
struct WaitReport {
  enum class Threads : std::uint8_t { unexamined, all_wait, others_may_act };

  std::uint64_t epoch = 0;  ///< Changes when a wait begins or ends.
  std::uint64_t round = 0;  ///< Rises once every wait has looked again, and found nothing.
  Threads threads = Threads::unexamined;
  std::string actor{};  ///< What may act, such as `its thread 13 ("python")`.
  std::vector<Wait> waits{};

  [[nodiscard]] std::string encode() const;
  static std::optional<WaitReport> decode(std::string_view text);
};

/// By process id.
using WaitReports = std::map<int, WaitReport>;

/// The reports of `pid` and of all processes that it waits for, directly or not, where `read` has
/// one.
WaitReports gather_reports(int pid, os::FunctionRef<std::optional<WaitReport>(int)> read);

/// The processes that are on a cycle with `pid`, and none of whose waits can end without one of
/// them. Empty if there are none. A process that merely waits for a cycle is not part of it.
WaitReports find_cycle(int pid, WaitReports reports);

/// Whether one wait has a timeout of a few seconds, and another a longer one. A program sets that
/// in order to give up the first, and may then go on to end the others.
bool ends_by_timeout(const WaitReports& cycle);

/// A line for each wait, in the order of the cycle, and advice.
std::string describe_cycle(const WaitReports& cycle);

/// Reports are read one after another, and a wait may be about to end. So a cycle counts only
/// once all of its waits have looked again, at a time when all are known to have begun.
class CycleWatch {
 public:
  /// Takes the latest result of find_cycle(), and returns whether it is confirmed.
  bool confirms(const WaitReports& cycle);

 private:
  WaitReports seen_;
  bool has_seen_twice_ = false;
};

}  // namespace shoal::comm
