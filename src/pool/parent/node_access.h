#pragma once

#include <mutex>
#include <string_view>

#include "pool/parent/dispatcher.h"

// A dispatcher's accounts, for the thread that talks to other nodes. Each of these holds its mutex.
namespace shoal::pool {

/// Some neighbouring items of a job.
struct ItemRange {
  std::uint64_t job;
  std::uint64_t first;
  std::uint64_t count;
};

/// Messages that are about to be sent. The holds are in the order of their attachments.
struct Outbound {
  std::string_view wire;
  std::span<const Hold> holds;
  const Kept* kept = nullptr;
  int attempts = 0;  ///< How often the first has been tried.
};

/// On the program's node: gives tasks to one other node, and takes its results.
class Assigning {
 public:
  Assigning(Dispatcher& dispatcher, std::size_t node);

  /// Unless it holds, no other call may be made.
  [[nodiscard]] bool is_open() const {
    return dispatcher_.cause_.empty() && !dispatcher_.is_finished_;
  }
  /// The node's tasks without a result.
  [[nodiscard]] std::uint64_t held() const { return own_.count; }
  /// Tasks here, less the workers here. It is negative while some of those are idle.
  [[nodiscard]] std::int64_t surplus() const;

  /// As TaskTable::take_out(). Tasks that must stay here end it.
  void assign(bool from_chunks, os::FunctionRef<bool(const Job&)> wants,
              os::FunctionRef<void(const std::shared_ptr<Job>&, ItemRange, Outbound)> send);
  /// `holder` may have to keep it.
  Outbound function_of(const Job& job, MappedBlob& holder) const;
  Snapshots& snapshots() { return dispatcher_.snapshots_; }

  /// `id` is a job's. Job 0 stands for the node's whole engine, whose initializer has failed.
  void accept(std::uint64_t id, const WireResult& result);
  void accept(std::uint64_t id, const WorkersLap& lap);
  void set_running(std::vector<RunningLap> laps) { own_.running = std::move(laps); }
  /// The node has not begun these, and never will.
  void take_back(ItemRange items);
  /// The node no longer runs any item of a job that is over.
  void forget(std::uint64_t job);
  /// Fails or retries all that it held.
  void lose(std::string_view how);

  /// Tells whoever waits of the changes. Call it last.
  void commit();

 private:
  using Place = Assignments::Table::iterator;

  void note_change(const Job& job);
  void settle(Place place, std::uint64_t index);
  void hand_back(Place place, std::uint64_t index, int further_attempts);
  void remove(Place place);

  Dispatcher& dispatcher_;
  std::unique_lock<std::mutex> lock_;
  TaskTable& table_;
  Assignments& own_;
};

/// On another node: runs the tasks that it is given.
class Hosting {
 public:
  explicit Hosting(Dispatcher& dispatcher) : dispatcher_(dispatcher), lock_(dispatcher.mutex_) {}

  /// Like Dispatcher::submit(), for the items from the index `first` on.
  void submit(Job& job, std::uint64_t first, int attempts, MessageWriter& items);
  /// The ids of the watched jobs that have results or are over.
  std::vector<std::uint64_t> jobs_with_news();
  /// Replaces both with what has come.
  void take(Job& job, Results& results, std::vector<WorkersLap>& laps);
  /// Withdraws up to that many tasks that no worker has begun, the latest first.
  std::vector<ItemRange> give_back(std::uint64_t most);
  std::vector<RunningLap> running();
  [[nodiscard]] bool has_tasks(const Job& job) const { return lock_ && job.tasks > 0; }

 private:
  Dispatcher& dispatcher_;
  std::unique_lock<std::mutex> lock_;
};

}  // namespace shoal::pool
