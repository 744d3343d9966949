#pragma once

#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "pool/parent/task_table.h"

namespace shoal::pool {

/// An item that a worker of another node was running when that last said.
struct RunningLap {
  std::uint64_t job;
  WorkersLap lap;
};

/// The tasks that one other node holds. They keep their items, in case they come back.
struct Assignments {
  struct Held : TaskTable::Parked {
    std::uint64_t settled = 0;  ///< Of a pack, a bit for each item. They may end in any order.

    [[nodiscard]] bool has(std::uint64_t index) const {
      const std::uint64_t position = index - task.first_index;
      if (position >= task.count()) return false;
      return entry.is_pack ? ((settled >> position) & 1U) == 0 : index >= entry.next_index;
    }
  };
  /// By the job's id and the task's first item. A pack's item that was handed back may return as a
  /// task of its own, while the pack is still here.
  using Table = std::multimap<std::pair<std::uint64_t, std::uint64_t>, Held>;

  /// The task in which that item is still unsettled, or the table's end.
  template <class Tasks>
  static auto find(Tasks& tasks, std::uint64_t job, std::uint64_t index) {
    for (auto found = tasks.upper_bound({job, index}); found != tasks.begin();) {
      if ((--found)->first.first != job) break;
      if (found->second.has(index)) return found;
      if (index - found->first.second >= largest_pack) break;
    }
    return tasks.end();
  }

  void list_running(std::uint64_t job, std::vector<WorkersLap>& laps) const {
    for (const RunningLap& each : running) {
      if (each.job == job && find(tasks, job, each.lap.timing.lap.index) != tasks.end()) {
        laps.push_back(each.lap);
      }
    }
  }

  Table tasks;
  std::uint64_t count = 0;  ///< A pack counts as its unsettled items.
  std::vector<RunningLap> running;
};

}  // namespace shoal::pool
