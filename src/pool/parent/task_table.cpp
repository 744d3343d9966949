#include "pool/parent/task_table.h"

#include <algorithm>
#include <utility>

namespace shoal::pool {
namespace {

std::uint32_t flags_of(const JobOptions& options) {
  return (options.is_prompt ? Task::prompt : 0U) | (options.chunk == 0 ? Task::adaptive : 0U) |
         (options.is_bounded ? Task::bounded : 0U) | (options.fails_fast ? Task::fails_fast : 0U);
}

// An item with attachments has a block to itself, so that those are freed as soon as it is done.
std::size_t end_of_block(const MessageWriter& items, std::size_t begin) {
  constexpr std::size_t largest_block = 16384;
  const auto is_alone = [&](std::size_t at) {
    std::string_view wire = items.wire(at, at + 1);
    return items.has_holds() && MessageReader(wire).has_attachments();
  };
  std::size_t end = begin + 1;
  if (is_alone(begin)) return end;
  if (!items.has_holds() && items.wire(begin, items.count()).size() <= largest_block) {
    return items.count();
  }
  while (end < items.count() && !is_alone(end) &&
         items.wire(begin, end + 1).size() <= largest_block) {
    ++end;
  }
  return end;
}

}  // namespace

TaskTable::TaskTable(const Segment& segment, Arena& arena) : segment_(segment), arena_(arena) {
  entries_.reserve(cell_count);
}

void TaskTable::add(Job& job, const MessageWriter& items) {
  if (job.tasks == 0) job.first_ticket = publisher_.next_ticket();
  for (std::size_t at = 0; at < items.count();) at = add_block(job, items, at);
}

std::size_t TaskTable::add_block(Job& job, const MessageWriter& items, std::size_t begin) {
  const auto step = static_cast<std::uint32_t>(job.options.chunk == 0 ? 1 : items.count());
  const std::size_t end = job.options.chunk == 0 ? end_of_block(items, begin) : items.count();
  const std::string_view all = items.wire(begin, end);
  Block made{.items = all.size() > sizeof(Task::inline_items) ? arena_.put(all) : ArenaRef{},
             .holds = items.holds(begin, end),
             .kept = items.kept(),
             .tasks = 0,
             .place = {}};
  std::uint64_t more_bytes = end == items.count() ? items.newly_kept_bytes() : 0;
  for (const Hold& hold : made.holds) more_bytes += hold.blob.size;
  Block& block = blocks_.emplace_front(std::move(made));
  block.place = blocks_.begin();
  const std::uint32_t flags = step | flags_of(job.options);
  for (std::size_t at = begin; at < end; at += step) {
    const std::string_view wire = items.wire(at, at + step);
    const bool is_inline = wire.size() <= sizeof(Task::inline_items);
    Entry& entry = free_entry();
    entry = {.block = &block,
             .next_index = job.submitted,
             .bytes = wire.size() + std::exchange(more_bytes, 0),
             .left = step};
    Task& task = publisher_.next_task();
    task.first_index = job.submitted;
    task.function = job.function;
    task.count_and_flags = flags | (is_inline ? Task::in_place : 0U);
    task.done = 0;
    if (is_inline) {
      wire.copy(task.inline_items.data(), wire.size());
    } else {
      const auto within = static_cast<std::uint64_t>(wire.data() - all.data());
      task.items = {block.items.offset + within, wire.size(), block.items.is_stored};
    }
    job.submitted += step;
    ++block.tasks;
    ++job.tasks;
    ++tasks_;
    bytes_ += entry.bytes;
    put(job, entry);
  }
  return end;
}

void TaskTable::free(Block& block) {
  arena_.release(block.items);
  arena_.release(block.holds);
  blocks_.erase(block.place);
}

// That of the next ticket.
inline TaskTable::Entry& TaskTable::free_entry() {
  for (;; publisher_.skip()) {
    const std::uint64_t ticket = publisher_.next_ticket();
    if (ticket < cell_count && ticket == entries_.size()) entries_.emplace_back();
    if (Entry& entry = entries_[ticket % cell_count]; entry.job == nullptr) return entry;
  }
}

inline void TaskTable::put(Job& job, Entry& entry) {
  entry.job = &job;
  entry.ticket = publisher_.next_ticket();
  job.end_ticket = entry.ticket + 1;
  job.queued_until = std::max(job.queued_until, entry.next_index + 1);
  publisher_.put(job.id);
}

void TaskTable::add_again(Entry& entry) {
  Task task = segment_.cell(entry.ticket).task;
  task.done = task.count() - entry.left;
  put_back(task, std::exchange(entry, {}));
  publisher_.publish();
}

void TaskTable::put_back(const Task& task, const Entry& entry) {
  Job& job = *entry.job;
  Entry& moved = free_entry() = entry;
  publisher_.next_task() = task;
  put(job, moved);
}

void TaskTable::park(Job& job, std::uint64_t first) {
  job.queued_until = first;
  for_each_of(job, [&](Entry& entry) {
    if (entry.next_index < first || !publisher_.withdraw(entry.ticket)) return;
    job.parked_from = std::min(job.parked_from, entry.next_index);
    Parked& parked = parked_[{job.id, entry.next_index}];
    --tasks_;
    bytes_ -= entry.bytes;
    parked.task = segment_.cell(entry.ticket).task;
    parked.entry = std::exchange(entry, {});
  });
}

void TaskTable::resume(Job& job, std::uint64_t end) {
  auto next = parked_.lower_bound({job.id, 0});
  const auto has_more = [&] { return next != parked_.end() && next->first.first == job.id; };
  for (; has_more() && next->first.second < end && tasks_ + 1 < cell_count;
       next = parked_.erase(next)) {
    ++tasks_;
    bytes_ += next->second.entry.bytes;
    put_back(next->second.task, next->second.entry);
  }
  job.parked_from = has_more() ? next->first.second : unbounded;
  publisher_.publish();
}

std::vector<Job*> TaskTable::parked_jobs() const {
  std::vector<Job*> jobs;
  for (auto each = parked_.begin(); each != parked_.end();
       each = parked_.lower_bound({each->first.first + 1, 0})) {
    jobs.push_back(each->second.entry.job);
  }
  return jobs;
}

void TaskTable::withdraw_all(Job& job) {
  for_each_of(job, [&](Entry& entry) { withdraw(entry); });
  const auto begin = parked_.lower_bound({job.id, 0});
  const auto end = parked_.lower_bound({job.id + 1, 0});
  for (auto each = begin; each != end; ++each) free(each->second.entry);
  parked_.erase(begin, end);
}

void TaskTable::for_each_of(const Job& job, os::FunctionRef<void(Entry&)> visit) {
  if (job.tasks == 0) return;
  const std::uint64_t end = std::min(job.end_ticket, job.first_ticket + cell_count);
  for (std::uint64_t ticket = job.first_ticket; ticket < end; ++ticket) {
    if (Entry& entry = entries_[ticket % cell_count]; entry.job == &job) visit(entry);
  }
}

TaskTable::Entry* TaskTable::held_by(int worker) {
  const auto held =
      std::ranges::find_if(entries_, [&](const Entry& entry) { return claimant(entry) == worker; });
  return held != entries_.end() ? &*held : nullptr;
}

std::vector<bool> TaskTable::busy_workers() const {
  std::vector<bool> busy(static_cast<std::size_t>(segment_.workers()));
  for (const Entry& entry : entries_) {
    if (const auto worker = claimant(entry)) busy[static_cast<std::size_t>(*worker)] = true;
  }
  return busy;
}

}  // namespace shoal::pool
