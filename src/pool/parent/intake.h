#pragma once

#include <condition_variable>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "pool/parent/task_table.h"

namespace shoal::pool {

/// The most items that a job reads at once, unless its chunks are larger.
inline constexpr std::uint64_t largest_batch = 512;

/// Decides when jobs may read more items, and which stream is read next. It keeps a stream's items
/// and results within their bound. The dispatcher's mutex guards it.
class Intake {
 public:
  /// `nodes` begins with this one.
  Intake(TaskTable& task_table, const std::vector<sched::Node>& nodes)
      : task_table_(task_table),
        workers_(sched::count_workers(nodes)),
        takers_(nodes.front().workers + nodes.size() - 1) {}

  /// How many items `job` may read now.
  [[nodiscard]] std::uint64_t room_for(const Job& job) const;
  /// Whether the queue has so much room that it is worth waking a thread to fill it.
  [[nodiscard]] bool has_plenty_of_room() const;

  /// Counts a result of a bounded job, with the bytes of its item and its own.
  static void count(Job& job, std::uint64_t index, std::uint64_t item_bytes, std::uint64_t bytes);
  /// Follows a change in a bounded job's results, or in their use.
  void review(Job& job);

  /// Lets next_stream() return `job` to the thread of `lane`, once it has room or is over.
  void enlist(std::shared_ptr<Job> job, int lane);
  /// Waits for a stream to read from, and returns its id. Returns nothing after finish().
  ///
  /// Lane 0 also gets the streams of a lane whose thread seems to be stuck in another stream's
  /// input.
  std::optional<std::uint64_t> next_stream(std::unique_lock<std::mutex>& lock, int lane);
  /// Says that the lane's thread will not come back.
  void leave(int lane) { away_since_.erase(lane); }
  /// Wakes a thread in next_stream(), if there is something for it.
  void offer_streams();

  /// Lifts all bounds.
  void close() { is_closed_ = true; }
  void finish();

 private:
  struct Stream {
    std::shared_ptr<Job> job;
    int lane;
  };

  struct Allowance {
    std::uint64_t items;  ///< That may be read now.
    std::uint64_t of;     ///< That could, if none were ahead.
  };

  [[nodiscard]] bool has_room(std::uint64_t task_limit) const;
  [[nodiscard]] Allowance allowance(const Job& job, double now) const;
  [[nodiscard]] std::uint64_t end_of_runs(const Job& job) const;
  void park_or_resume(Job& job);
  /// The lane whose thread should take `stream` now, if any.
  std::optional<int> taker_of(const Stream& stream, double now);

  TaskTable& task_table_;
  std::uint64_t workers_;
  std::uint64_t takers_;  ///< From the queue: the workers here, and the other nodes.
  std::list<Stream> streams_;
  std::condition_variable stream_is_hungry_;
  std::map<int, double> away_since_;  ///< By lane, while its thread reads a stream.
  bool is_closed_ = false;
  bool is_finished_ = false;
};

}  // namespace shoal::pool
