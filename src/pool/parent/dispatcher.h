#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <vector>

#include "pool/parent/assignments.h"
#include "pool/parent/intake.h"

namespace shoal::pool {

/// Items that have been read, and wait for more to make a batch.
struct Batch {
  explicit Batch(std::shared_ptr<BlobStore> store) : items(std::move(store)) {}

  std::mutex mutex;
  MessageWriter items;
};

/// The parent's accounts of jobs: it queues items, and sorts results to their jobs. Any
/// thread may make any call.
class Dispatcher {
 public:
  /// The first store is for inputs, and the rest are the workers'. `nodes` begins with this one.
  Dispatcher(const Segment& segment, std::span<const std::shared_ptr<BlobStore>> stores,
             int retries, std::vector<sched::Node> nodes);

  [[nodiscard]] const std::vector<sched::Node>& nodes() const { return *nodes_; }
  [[nodiscard]] int retries() const { return retries_; }

  /// Sends all of `messages` to workers that start from now on.
  void greet(MessageWriter& messages);
  /// Keeps their attachments until the pool has ended.
  void keep(MessageWriter& messages);

  /// Sends the message in `function`, if any. Returns null if the pool is closed. If it has
  /// stopped, the job is over and holds the cause. `name` is for pictures and traces.
  std::shared_ptr<Job> open(const JobOptions& options, std::string name, MessageWriter& function);
  /// Sends all of `items`: each as a task, or under a fixed chunk size all as one.
  void submit(Job& job, MessageWriter& items, bool are_last);
  /// How many items `job` may read now. Nothing if it is over.
  std::optional<std::uint64_t> room_for(Job& job);
  /// Submits what is in `batch` within a few milliseconds, in case its owner does not.
  void submit_soon(const std::shared_ptr<Job>& job, const std::shared_ptr<Batch>& batch);

  /// For a job without a bound. Ignores signals, and ends with the job at the latest.
  void wait_for_room(Job& job);
  /// For the same: makes it news to wait() when there is room.
  void ask_for_room(std::shared_ptr<Job> job);
  /// For a job with a bound. These three are Intake's.
  void enlist(std::shared_ptr<Job> job, int lane);
  std::optional<std::uint64_t> next_stream(int lane);
  void leave(int lane);
  void mark_used(Job& job, std::uint64_t items);

  /// Returns when `job` is over or has results that are worth taking, or after `timeout`. It also
  /// does when another thread has taken results, so that `job.takes` is no longer `takes`.
  void wait(Job& job, os::Seconds timeout, std::optional<std::uint32_t> takes = {});
  /// Replaces `results` with those that have come. Returns whether they are the last.
  bool take(Job& job, Results& results);
  void watch(Job& job);
  /// Waits for watched jobs that are over or have results worth taking, and returns their ids.
  /// Returns none after finish().
  std::vector<std::uint64_t> jobs_with_news();

  /// Lets `job` run on, and drops its results.
  void abandon(Job& job);
  /// Ends `job`. Items that have started run on, and their results are dropped.
  void cancel(Job& job);
  /// The same for all jobs whose results are wanted promptly.
  void cancel_streams();
  /// Ends a job of one task, unless that has started. Returns whether it did.
  bool withdraw(Job& job);
  bool has_started(Job& job);
  /// Of the map that began or ended last, as far as it has come. Null before the first.
  std::shared_ptr<const sched::RunLog> last_map();

  /// Refuses new jobs, and lifts all bounds on reading ahead.
  void close();
  /// Ends all jobs, and all later ones, with the first cause that was given.
  void stop(std::string_view why);

  /// For the thread that talks to other nodes. `alert` is called, under the mutex, whenever there
  /// may be something for that thread to do.
  void on_news_for_nodes(std::function<void()> alert);

  // The rest is for the supervisor.

  /// Tells the trace of the items that are running, in case this process does not see them end.
  void trace_running();
  void receive();
  /// Fails or retries the item that a dead worker held.
  void lose_worker(int worker, Outcome outcome, std::string_view how);
  /// Whether the pool is closed and has nothing left to do. If so, it ends all tentative jobs.
  bool is_drained();
  bool has_stopped();
  /// The workers that hold a task.
  std::vector<bool> busy_workers();
  /// Call it once no worker is left.
  void finish();

 private:
  friend class Assigning;
  friend class Hosting;

  void note_wait(Job& job, bool is_waiting);

  // These need the mutex.
  void add(Job& job, MessageWriter& items, bool are_last);
  [[nodiscard]] bool has_cells_for(const MessageWriter& items) const;
  void submit_batches();
  void receive_all();
  void accept(const Record& record, BlobStore& store);
  void accept_timing(const Record& record, int worker);
  void take_snapshots(Job& job, const MessageWriter& messages);
  std::vector<WorkersLap> running_laps(const Job& job);
  void end_early(Job& job, const Results& cause);
  void mark_over(Job& job, std::optional<std::uint64_t> items);
  void tell_news(Job& job);
  void report_if_watched(const Job& job);
  void stop_all(Results cause);
  void settle(Job& job);
  void offer_room();

  const Segment& segment_;
  std::span<const std::shared_ptr<BlobStore>> stores_;
  int retries_;
  std::shared_ptr<const std::vector<sched::Node>> nodes_;

  std::mutex mutex_;
  Arena arena_{segment_, *stores_[0]};
  TaskTable task_table_{segment_, arena_};
  Intake intake_{task_table_, *nodes_};
  std::vector<Assignments> assignments_{nodes_->size()};  ///< By node. The first stays empty.
  Snapshots snapshots_;
  std::function<void()> alert_;
  std::map<std::uint64_t, std::shared_ptr<Job>> jobs_;  ///< Until their last task is released.
  std::vector<std::shared_ptr<Job>> changed_;
  std::vector<std::shared_ptr<Job>> asking_for_room_;
  std::map<std::shared_ptr<Job>, std::shared_ptr<Batch>> batches_;
  std::vector<Hold> greeting_holds_;
  std::uint64_t last_job_ = 0;
  std::shared_ptr<const sched::RunLog> last_map_;
  std::weak_ptr<Job> newer_map_;  ///< One that has begun since that ended.
  std::condition_variable room_has_grown_;
  std::vector<std::uint64_t> jobs_with_news_;
  std::condition_variable job_has_news_;
  Results cause_;  ///< Of the stop, if there was one.
  bool is_closed_ = false;
  bool is_finished_ = false;
};

}  // namespace shoal::pool
