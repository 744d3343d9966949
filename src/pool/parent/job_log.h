#pragma once

#include <map>
#include <memory>
#include <string>

#include "pool/shared/control.h"
#include "sched/run_log.h"
#include "trace/event.h"

namespace shoal::pool {

/// Takes one job's laps to its log, if it is a map, and its chunks to the trace, if there is one.
class JobLog {
 public:
  /// `chunk` is zero for adaptive.
  void open(std::string name, bool is_map, int workers, std::uint64_t chunk);
  void add(int worker, const Timing& timing);
  /// Returns the log, which no longer changes, or null.
  std::shared_ptr<const sched::RunLog> close(std::uint64_t items);

 private:
  void add_to_trace(int worker, const Timing& timing);

  std::string name_;
  std::shared_ptr<sched::RunLog> log_;
  std::map<int, trace::Event> open_chunks_;  ///< By worker.
};

}  // namespace shoal::pool
