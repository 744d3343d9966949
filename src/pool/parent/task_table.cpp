#include "pool/parent/task_table.h"

#include <algorithm>
#include <tuple>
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

TaskTable::TaskTable(const Segment& segment, Arena& arena)
    : segment_(segment), arena_(arena), packs_seen_(static_cast<std::size_t>(segment.workers())) {
  entries_.reserve(cell_count);
}

void TaskTable::add(Job& job, const MessageWriter& items) {
  if (job.tasks == 0) job.first_ticket = publisher_.next_ticket();
  for (std::size_t at = 0; at < items.count();) at = add_block(job, items, at);
}

std::size_t TaskTable::add_block(Job& job, const MessageWriter& items, std::size_t begin) {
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
  const bool may_pack = job.has_tiny_items && block.items.is_stored == 0;
  const std::size_t adaptive_step = may_pack ? largest_pack : 1;
  const std::size_t step = job.options.chunk == 0 ? adaptive_step : items.count();
  for (std::size_t at = begin; at < end; at += step) {
    const auto count = static_cast<std::uint32_t>(std::min(step, end - at));
    const std::string_view wire = items.wire(at, at + count);
    const auto within = static_cast<std::uint64_t>(wire.data() - all.data());
    const ArenaRef place{block.items.offset + within, wire.size(), block.items.is_stored};
    add_task(job, block, wire, place, job.submitted, count).bytes += more_bytes;
    bytes_ += std::exchange(more_bytes, 0);
    job.submitted += count;
  }
  return end;
}

inline TaskTable::Entry& TaskTable::add_task(Job& job, Block& block, std::string_view wire,
                                             ArenaRef place, std::uint64_t first,
                                             std::uint32_t count) {
  const bool is_pack = job.options.chunk == 0 && count > 1;
  const bool is_inline = wire.size() <= sizeof(Task::inline_items) && !is_pack;
  Entry& entry = free_entry();
  entry = {.block = &block,
           .next_index = first,
           .bytes = wire.size(),
           .items = count,
           .weight = is_pack ? count : 1,
           .is_pack = is_pack,
           .left = count};
  Task& task = publisher_.next_task();
  task.first_index = first;
  task.function = job.function;
  task.count_and_flags = count | flags_of(job.options) | (is_inline ? Task::in_place : 0U) |
                         (is_pack ? Task::packed : 0U);
  task.done = 0;
  task.items = place;
  if (is_inline) wire.copy(task.inline_items.data(), wire.size());
  ++block.tasks;
  job.tasks += entry.weight;
  count_in(entry);
  put(job, entry);
  return entry;
}

void TaskTable::cut_slow_packs() {
  constexpr std::chrono::microseconds slow{500};
  const auto now = os::Clock::now();
  if (!publisher_.is_all_taken() || now - packs_seen_at_ < slow) return;
  packs_seen_at_ = now;
  for (int worker = 0; worker < segment_.workers(); ++worker) {
    const auto ticket = publisher_.pack_of(worker);
    const auto before = std::exchange(packs_seen_[static_cast<std::size_t>(worker)], ticket);
    if (ticket && ticket == before && at(*ticket).ticket == *ticket) cut(at(*ticket), worker);
  }
  publisher_.publish();
}

void TaskTable::cut(Entry& pack, int worker) {
  if (pack.job == nullptr || !pack.is_pack || is_over(*pack.job)) return;
  if (const auto begun = publisher_.cut_pack(worker, pack.ticket)) unpack(pack, *begun);
}

void TaskTable::unpack(Entry& pack, std::uint32_t position) {
  Task& task = segment_.cell(pack.ticket).task;
  const std::uint32_t moved = task.count() - position;
  count_out(pack);
  pack.job->tasks -= pack.weight - 1;
  pack.weight = 1;
  pack.is_pack = false;
  pack.left -= moved;
  count_in(pack);
  std::string_view rest(segment_.arena() + task.items.offset, task.items.size);
  for (std::uint32_t at = 0; at < task.count(); ++at) {
    std::string_view wire = rest;
    std::ignore = MessageReader(rest);
    const std::uint64_t offset = task.items.offset + task.items.size - wire.size();
    wire.remove_suffix(rest.size());
    const ArenaRef place{offset, wire.size(), 0};
    if (at >= position) add_task(*pack.job, *pack.block, wire, place, task.first_index + at, 1);
  }
  task.count_and_flags = (task.count_and_flags - moved) & ~Task::packed;
  if (pack.left == 0) release(pack);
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
  job.queued_until = std::max(job.queued_until, entry.next_index + entry.weight);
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
  std::vector<Entry*> packs;
  for_each_of(job, [&](Entry& entry) {
    if (entry.is_pack && entry.next_index + entry.left > first) packs.push_back(&entry);
  });
  bool is_one_left = false;
  for (Entry* pack : packs) {
    if (publisher_.withdraw(pack->ticket)) {
      unpack(*pack, segment_.cell(pack->ticket).task.done);
    } else if (const auto worker = claimant(*pack)) {
      cut(*pack, *worker);
      is_one_left = is_one_left || pack->is_pack;  // Its worker has yet to begin it, or is done.
    }
  }
  job.queued_until = is_one_left ? job.submitted : first;
  for_each_of(job, [&](Entry& entry) {
    if (entry.next_index < first || !publisher_.withdraw(entry.ticket)) return;
    job.parked_from = std::min(job.parked_from, entry.next_index);
    Parked& parked = parked_[{job.id, entry.next_index}];
    count_out(entry);
    parked.task = segment_.cell(entry.ticket).task;
    parked.entry = std::exchange(entry, {});
  });
  publisher_.publish();
}

void TaskTable::resume(Job& job, std::uint64_t end) {
  auto next = parked_.lower_bound({job.id, 0});
  const auto has_more = [&] { return next != parked_.end() && next->first.first == job.id; };
  for (; has_more() && next->first.second < end && tasks_ + 1 < usable_cells;
       next = parked_.erase(next)) {
    count_in(next->second.entry);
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
  std::erase_if(taken_back_, [&](Parked& each) {
    const bool is_its = each.entry.job == &job;
    if (is_its) free(each.entry);
    return is_its;
  });
}

void TaskTable::take_out(bool from_chunks, os::FunctionRef<bool(const Entry&)> wants,
                         os::FunctionRef<void(Parked)> take) {
  const auto offer = [&](std::uint64_t ticket) {
    Entry& entry = at(ticket);
    if (entry.job == nullptr || entry.ticket != ticket || claimant(entry)) return true;
    if (!wants(entry)) return false;
    if (!publisher_.withdraw(ticket)) return true;
    count_out(entry);
    take({segment_.cell(ticket).task, std::exchange(entry, {})});
    return true;
  };
  if (publisher_.take_queued(offer) && from_chunks) publisher_.visit_chunks(offer);
}

TaskTable::Parked TaskTable::item_of(const Parked& pack, std::uint32_t position) {
  std::string_view rest(segment_.arena() + pack.task.items.offset, pack.task.items.size);
  for (std::uint32_t at = 0; at < position; ++at) std::ignore = MessageReader(rest);
  const char* const start = rest.data();
  std::ignore = MessageReader(rest);
  Parked item = pack;
  item.task.first_index += position;
  item.task.count_and_flags = 1 | flags_of(pack.entry.job->options);
  item.task.done = 0;
  item.task.items = {static_cast<std::uint64_t>(start - segment_.arena()),
                     static_cast<std::uint64_t>(rest.data() - start), 0};
  item.entry.next_index = item.task.first_index;
  item.entry.bytes = item.task.items.size;
  item.entry.items = item.entry.weight = item.entry.left = 1;
  item.entry.is_pack = false;
  ++item.entry.block->tasks;
  ++item.entry.job->tasks;
  return item;
}

void TaskTable::requeue() {
  if (taken_back_.empty()) return;
  for (; !taken_back_.empty() && tasks_ < cell_count / 4 * 3; taken_back_.pop_front()) {
    auto& [task, entry] = taken_back_.front();
    task.done = task.count() - entry.left;
    count_in(entry);
    put_back(task, entry);
  }
  publisher_.publish();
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
