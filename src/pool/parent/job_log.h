#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "pool/shared/control.h"
#include "pool/shared/layout.h"
#include "sched/run_log.h"
#include "trace/event.h"

namespace shoal::pool {

struct WorkersLap {
  int worker;  ///< Among those of all nodes, except on its way from another.
  Timing timing;
};

/// The lap of the item that a worker is running, if it were done now. Nothing for a brief one.
std::optional<Timing> time_running(const Slot& slot, std::uint64_t index);

/// Takes one job's laps to its log, if it is a map, and its chunks to the trace, if there is one.
class JobLog {
 public:
  /// `chunk` is zero for adaptive.
  void open(std::string name, bool is_map, std::shared_ptr<const std::vector<sched::Node>> nodes,
            std::uint64_t chunk);
  void add(const WorkersLap& each);
  /// For a lap that may yet go on.
  void trace_unfinished(const WorkersLap& each) const;

  void count_sent(std::uint64_t bytes) { bytes_sent_ += bytes; }
  void count_received(std::uint64_t bytes) { bytes_received_ += bytes; }
  /// Null unless it is a map. Any thread may add to it, also after close().
  [[nodiscard]] sched::Traffic* traffic() const { return traffic_.get(); }

  /// A copy of the log of a map that goes on.
  [[nodiscard]] std::shared_ptr<const sched::RunLog> so_far(
      std::span<const WorkersLap> running) const;
  /// Returns the log, which no longer changes, or null.
  /// Without `items`, it has ended early.
  std::shared_ptr<const sched::RunLog> close(std::optional<std::uint64_t> items);

 private:
  [[nodiscard]] trace::Event chunk_after(const WorkersLap& each) const;
  void publish_bytes() const;

  std::string name_;
  const std::vector<sched::Node>* nodes_ = nullptr;  ///< The dispatcher's.
  std::shared_ptr<sched::RunLog> log_;
  std::shared_ptr<sched::Traffic> traffic_;
  std::uint64_t bytes_sent_ = 0;
  std::uint64_t bytes_received_ = 0;
  std::map<int, trace::Event> open_chunks_;  ///< By worker.
};

}  // namespace shoal::pool
