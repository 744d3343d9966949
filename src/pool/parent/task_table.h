#pragma once

#include <cstdint>
#include <deque>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "pool/parent/arena.h"
#include "pool/parent/job.h"
#include "pool/shared/message.h"
#include "pool/shared/queue.h"

namespace shoal::pool {

/// Unpacking needs one more for a moment.
inline constexpr std::uint64_t usable_cells = cell_count - 1;

/// The parent's accounts of the tasks that are in the queue or in a worker. One thread at a time
/// may use it.
class TaskTable {
 public:
  /// What some neighbouring tasks need, until the last of them is released. Finding room for each
  /// would take longer than a short item does.
  struct Block {
    ArenaRef items{};  ///< Empty if its only item is in the cell.
    std::vector<Hold> holds;
    std::shared_ptr<const Kept> kept;
    std::uint64_t tasks = 0;
    std::list<Block>::iterator place;
  };

  /// What is known of the task in a cell.
  struct Entry {
    Job* job = nullptr;  ///< Null if the cell is free.
    Block* block = nullptr;
    std::uint64_t ticket = 0;
    std::uint64_t next_index = 0;
    std::uint64_t bytes = 0;
    std::uint32_t items = 0;
    std::uint32_t weight =
        0;  ///< As how many tasks it counts. A pack may need a cell for each item.
    bool is_pack = false;
    std::uint32_t left = 0;  ///< Items without a result.
    int attempts = 0;        ///< Failed ones, of the next item.
  };

  /// A task that has no cell. Its job and its block still count it.
  struct Parked {
    Task task;
    Entry entry;
  };

  TaskTable(const Segment& segment, Arena& arena);

  [[nodiscard]] std::uint64_t tasks() const { return tasks_; }
  /// Of all tasks' items.
  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }
  Entry& at(std::uint64_t ticket) { return entries_[ticket % cell_count]; }

  /// Queues each of `items` as a task, or under a fixed chunk size all as one. There must be cells.
  void add(Job& job, const MessageWriter& items);
  void publish() { publisher_.publish(); }
  /// Queues and publishes the rest of a task whose worker has died.
  void add_again(Entry& entry);

  [[nodiscard]] bool has_packs() const { return packs_ > 0; }
  /// Once no task waits, cuts the packs that have been running since the call before.
  void cut_slow_packs();

  /// Takes the job's unclaimed tasks from the item `first` on out of the queue.
  void park(Job& job, std::uint64_t first);
  /// Queues its parked tasks before the item `end` again, as far as there are cells.
  void resume(Job& job, std::uint64_t end);
  [[nodiscard]] std::vector<Job*> parked_jobs() const;
  /// Releases its parked tasks, and those that no worker has claimed.
  void withdraw_all(Job& job);

  /// Takes unclaimed tasks out of the queue, oldest first, until `wants` declines one. With
  /// `from_chunks`, it goes on to those that workers have taken but not begun.
  void take_out(bool from_chunks, os::FunctionRef<bool(const Entry&)> wants,
                os::FunctionRef<void(Parked)> take);
  /// The item at `position` of a pack that was taken out, as a task of its own.
  Parked item_of(const Parked& pack, std::uint32_t position);
  /// requeue() queues it again, once there is a cell.
  void take_back(const Parked& task) { taken_back_.push_back(task); }
  void requeue();
  /// For one that has no cell.
  void free(Entry& entry) {
    if (--entry.block->tasks == 0) free(*entry.block);
    std::exchange(entry.job, nullptr)->tasks -= entry.weight;
  }

  void release(Entry& entry) {
    count_out(entry);
    free(entry);
  }
  /// Releases the task, unless a worker has claimed it.
  void withdraw(Entry& entry) {
    if (publisher_.withdraw(entry.ticket)) release(entry);
  }

  [[nodiscard]] std::optional<int> claimant(const Entry& entry) const {
    return entry.job != nullptr ? publisher_.claimant(entry.ticket) : std::nullopt;
  }
  /// Null if the worker holds no task.
  Entry* held_by(int worker);
  [[nodiscard]] std::vector<bool> busy_workers() const;
  void for_each_of(const Job& job, os::FunctionRef<void(Entry&)> visit);

  /// Forgets all tasks, once no worker is left.
  void clear() {
    entries_ = std::vector<Entry>();
    parked_.clear();
    taken_back_.clear();
    packs_ = 0;
    blocks_.clear();
  }

 private:
  void count_in(const Entry& entry) {
    tasks_ += entry.weight;
    bytes_ += entry.bytes;
    packs_ += entry.is_pack ? 1 : 0;
  }
  void count_out(const Entry& entry) {
    tasks_ -= entry.weight;
    bytes_ -= entry.bytes;
    packs_ -= entry.is_pack ? 1 : 0;
  }
  void free(Block& block);
  /// Adds the tasks that begin with the item `begin` and fit one block, and returns their end.
  std::size_t add_block(Job& job, const MessageWriter& items, std::size_t begin);
  /// `wire` lies at `place`, and has the items from the index `first` on.
  Entry& add_task(Job& job, Block& block, std::string_view wire, ArenaRef place,
                  std::uint64_t first, std::uint32_t count);
  /// Queues each item of a pack from `position` on as a task. Releases the pack if none is left.
  void unpack(Entry& pack, std::uint32_t position);
  void cut(Entry& pack, int worker);
  void put_back(const Task& task, const Entry& entry);
  Entry& free_entry();
  void put(Job& job, Entry& entry);

  const Segment& segment_;
  Arena& arena_;
  Publisher publisher_{segment_};
  std::vector<Entry> entries_;  ///< By cell.
  std::list<Block> blocks_;
  /// By their job's id and their first item.
  std::map<std::pair<std::uint64_t, std::uint64_t>, Parked> parked_;
  std::deque<Parked> taken_back_;
  std::uint64_t tasks_ = 0;
  std::uint64_t bytes_ = 0;
  std::uint64_t packs_ = 0;
  std::vector<std::optional<std::uint64_t>> packs_seen_;  ///< By worker.
  os::Clock::time_point packs_seen_at_;
};

}  // namespace shoal::pool
