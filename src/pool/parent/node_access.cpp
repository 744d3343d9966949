#include "pool/parent/node_access.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <utility>

namespace shoal::pool {
namespace {

bool may_leave(const Job& job) {
  return job.options.stays_here && !job.options.stays_here->load(std::memory_order_relaxed);
}

std::uint64_t first_unsettled(const Assignments::Held& held) {
  if (!held.entry.is_pack) return held.entry.next_index;
  return held.task.first_index + static_cast<std::uint64_t>(std::countr_one(held.settled));
}

}  // namespace

Assigning::Assigning(Dispatcher& dispatcher, std::size_t node)
    : dispatcher_(dispatcher),
      lock_(dispatcher.mutex_),
      table_(dispatcher.task_table_),
      own_(dispatcher.assignments_[node]) {
  if (dispatcher.segment_.take_announcement()) dispatcher.receive_all();
}

std::int64_t Assigning::surplus() const {
  return static_cast<std::int64_t>(table_.tasks()) - dispatcher_.segment_.workers();
}

void Assigning::assign(
    bool from_chunks, os::FunctionRef<bool(const Job&)> wants,
    os::FunctionRef<void(const std::shared_ptr<Job>&, ItemRange, Outbound)> send) {
  const auto is_wanted = [&](const TaskTable::Entry& entry) {
    return may_leave(*entry.job) && wants(*entry.job);
  };
  table_.take_out(from_chunks, is_wanted, [&](const TaskTable::Parked& taken) {
    const auto& [task, entry] = taken;
    const std::uint64_t done = entry.is_pack ? (std::uint64_t{1} << task.done) - 1 : 0;
    own_.tasks.emplace(std::pair(entry.job->id, task.first_index), Assignments::Held{taken, done});
    own_.count += entry.is_pack ? entry.left : 1;
    ++entry.job->abroad->assigned;

    MappedBlob holder;
    Outbound items{task.is(Task::in_place)
                       ? std::string_view(task.inline_items.data(), task.inline_items.size())
                       : dispatcher_.arena_.read(task.items, holder),
                   entry.block->holds, entry.block->kept.get(), entry.attempts};
    for (std::uint32_t position = 0; position < task.done; ++position) {
      items.holds = items.holds.subspan(MessageReader(items.wire).attachment_count());
    }
    send(dispatcher_.jobs_.at(entry.job->id), {entry.job->id, entry.next_index, entry.left}, items);
  });
  dispatcher_.offer_room();
}

Outbound Assigning::function_of(const Job& job, MappedBlob& holder) const {
  return {dispatcher_.arena_.read(job.function, holder), job.holds};
}

void Assigning::note_change(const Job& job) {
  auto& changed = dispatcher_.changed_;
  if (changed.empty() || changed.back().get() != &job)
    changed.push_back(dispatcher_.jobs_.at(job.id));
}

void Assigning::remove(Place place) {
  const TaskTable::Entry& entry = place->second.entry;
  own_.count -= entry.is_pack ? entry.left : 1;
  own_.tasks.erase(place);
}

// That item has its result, or has come back.
void Assigning::settle(Place place, std::uint64_t index) {
  TaskTable::Entry& entry = place->second.entry;
  note_change(*entry.job);
  if (entry.is_pack) {
    place->second.settled |= std::uint64_t{1} << (index - place->second.task.first_index);
    --own_.count;
  } else {
    ++entry.next_index;
  }
  if (--entry.left > 0) return;
  --entry.job->abroad->assigned;
  table_.free(entry);
  remove(place);
}

// With the rest of its chunk, if it has one.
void Assigning::hand_back(Place place, std::uint64_t index, int further_attempts) {
  Assignments::Held& held = place->second;
  const auto position = static_cast<std::uint32_t>(index - held.task.first_index);
  TaskTable::Parked back = held.entry.is_pack ? table_.item_of(held, position) : held;
  back.entry.attempts += further_attempts;
  table_.take_back(back);
  if (held.entry.is_pack) return settle(place, index);
  note_change(*held.entry.job);
  --held.entry.job->abroad->assigned;
  remove(place);
}

void Assigning::accept(std::uint64_t id, const WireResult& result) {
  if (result.index == whole_job) {
    Results cause;
    cause.push(whole_job, result.outcome, result.wire);
    cause.attach(result.buffers);
    if (id == 0) return dispatcher_.stop_all(std::move(cause));
    if (const auto found = dispatcher_.jobs_.find(id); found != dispatcher_.jobs_.end()) {
      dispatcher_.end_early(*found->second, cause);
      note_change(*found->second);
    }
    return;
  }
  const auto place = Assignments::find(own_.tasks, id, result.index);
  if (place == own_.tasks.end()) return;
  TaskTable::Entry& entry = place->second.entry;
  Job& job = *entry.job;
  std::uint64_t bytes = result.wire.size();
  for (const MappedBlob& buffer : result.buffers) bytes += buffer.size;
  if (!is_over(job) && !job.is_abandoned) {
    job.results.push(result.index, result.outcome, result.wire);
    job.results.attach(result.buffers);
  }
  job.job_log.count_received(bytes);
  if (job.options.is_bounded) Intake::count(job, result.index, entry.bytes / entry.items, bytes);
  if (result.outcome != Outcome::value) job.has_failed = true;
  entry.attempts = 0;
  settle(place, result.index);
}

void Assigning::accept(std::uint64_t id, const WorkersLap& lap) {
  const auto found = dispatcher_.jobs_.find(id);
  if (found != dispatcher_.jobs_.end() && !is_over(*found->second)) found->second->job_log.add(lap);
}

void Assigning::take_back(ItemRange items) {
  for (std::uint64_t index = items.first; index < items.first + items.count; ++index) {
    const auto place = Assignments::find(own_.tasks, items.job, index);
    if (place == own_.tasks.end()) continue;
    if (is_over(*place->second.entry.job)) {
      settle(place, index);
    } else {
      hand_back(place, index, 0);
    }
  }
}

void Assigning::forget(std::uint64_t job) {
  for (auto place = own_.tasks.lower_bound({job, 0});
       place != own_.tasks.end() && place->first.first == job;) {
    TaskTable::Entry& entry = place->second.entry;
    note_change(*entry.job);
    --entry.job->abroad->assigned;
    table_.free(entry);
    remove(place++);
  }
}

// Any of them may have run, since results cross in batches. So each counts as an attempt.
void Assigning::lose(std::string_view how) {
  const int retries = dispatcher_.retries_;
  const std::string text = fmt::format(
      "{}{}", how, retries > 0 ? fmt::format(", on the last of {} tries", retries + 1L) : "");
  while (!own_.tasks.empty()) {
    const auto place = own_.tasks.begin();
    Job& job = *place->second.entry.job;
    const std::uint64_t index = first_unsettled(place->second);
    if (is_over(job)) {
      forget(job.id);
    } else if (place->second.entry.attempts < retries) {
      hand_back(place, index, 1);
    } else {
      job.results.push_text(index, Outcome::crashed, text);
      job.read_ahead.record(0);
      job.has_failed = true;
      settle(place, index);
    }
  }
  own_.running.clear();
}

void Assigning::commit() {
  if (is_open()) table_.requeue();
  for (const auto& job : std::exchange(dispatcher_.changed_, {})) dispatcher_.settle(*job);
}

void Hosting::submit(Job& job, std::uint64_t first, int attempts, MessageWriter& items) {
  job.submitted = first;
  dispatcher_.add(job, items, false);
  if (attempts == 0) return;
  dispatcher_.task_table_.for_each_of(job, [&](TaskTable::Entry& entry) {
    if (entry.next_index == first) entry.attempts = attempts;
  });
}

std::vector<std::uint64_t> Hosting::jobs_with_news() {
  dispatcher_.receive_all();
  return std::exchange(dispatcher_.jobs_with_news_, {});
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): it needs the lock.
void Hosting::take(Job& job, Results& results, std::vector<WorkersLap>& laps) {
  results.clear();
  laps.clear();
  std::swap(results, job.results);
  std::swap(laps, job.abroad->laps);
  job.has_news.store(false, std::memory_order_relaxed);
}

std::vector<ItemRange> Hosting::give_back(std::uint64_t most) {
  TaskTable& table = dispatcher_.task_table_;
  std::vector<TaskTable::Entry*> waiting;
  for (const auto& [id, job] : dispatcher_.jobs_) {
    table.for_each_of(*job, [&](TaskTable::Entry& entry) {
      if (entry.attempts == 0 && !table.claimant(entry)) waiting.push_back(&entry);
    });
  }
  std::ranges::sort(waiting, std::greater(), &TaskTable::Entry::ticket);
  std::vector<ItemRange> given;
  for (TaskTable::Entry* entry : waiting) {
    const ItemRange items{entry->job->id, entry->next_index, entry->left};
    const std::uint64_t weight = entry->weight;
    if (most == 0) break;
    table.withdraw(*entry);
    if (entry->job != nullptr) continue;
    given.push_back(items);
    most -= std::min(most, weight);
  }
  std::ranges::reverse(given);
  return given;
}

std::vector<RunningLap> Hosting::running() {
  dispatcher_.receive_all();
  std::vector<RunningLap> laps;
  for (const auto& [id, job] : dispatcher_.jobs_) {
    for (const WorkersLap& lap : dispatcher_.running_laps(*job)) laps.push_back({id, lap});
  }
  return laps;
}

}  // namespace shoal::pool
