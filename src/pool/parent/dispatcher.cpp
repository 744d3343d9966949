#include "pool/parent/dispatcher.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace shoal::pool {
namespace {

using Entry = TaskTable::Entry;

constexpr double tiny_item_seconds = 4e-6;
// A short call is answered without a wake-up on either side.
constexpr os::Seconds polling_time{200e-6};

Results cause_of(Outcome outcome, std::string_view text) {
  Results cause;
  cause.push_text(whole_job, outcome, text);
  return cause;
}

// Returns the size of the record's blobs.
std::uint64_t push_opened(Results& results, std::uint64_t index, const Record& record,
                          BlobStore& store) {
  std::string_view wire = record.wire;
  std::vector<MappedBlob> buffers;
  std::uint64_t bytes = 0;
  try {
    MessageReader(wire).open(buffers, [&](Blob blob) {
      bytes += blob.size;
      return store.adopt(blob);
    });
    results.push(index, record.outcome, record.wire);
    results.attach(buffers);
  } catch (const std::exception& error) {
    results.push_text(index, Outcome::unmoved, error.what());
  }
  return bytes;
}

}  // namespace

Dispatcher::Dispatcher(const Segment& segment, std::span<const std::shared_ptr<BlobStore>> stores,
                       int retries, std::vector<sched::Node> nodes)
    : segment_(segment),
      stores_(stores),
      retries_(retries),
      nodes_(std::make_shared<const std::vector<sched::Node>>(std::move(nodes))) {}

void Dispatcher::greet(MessageWriter& messages) {
  segment_.header().greeting = arena_.store(messages.wire(0, messages.count()));
  keep(messages);
}

void Dispatcher::keep(MessageWriter& messages) {
  const std::scoped_lock lock(mutex_);
  std::ranges::move(messages.holds(0, messages.count()), std::back_inserter(greeting_holds_));
  messages.mark_sent();
}

std::shared_ptr<Job> Dispatcher::open(const JobOptions& options, std::string name,
                                      MessageWriter& function) {
  auto job = std::make_shared<Job>();
  job->options = options;
  job->options.chunk = std::min<std::uint64_t>(options.chunk, Task::most_items);
  job->job_log.open(std::move(name), options.is_map, nodes_, job->options.chunk);
  if (options.stays_here || segment_.settings().is_remote())
    job->abroad = std::make_unique<Abroad>();
  const std::scoped_lock lock(mutex_);
  if (is_closed_) return nullptr;
  job->id = ++last_job_;
  if (!cause_.empty()) {
    end_early(*job, cause_);
    return job;
  }
  if (options.stays_here) take_snapshots(*job, function);
  if (options.is_map) newer_map_ = job;
  if (function.count() > 0) {
    job->job_log.count_sent(function.bytes());
    job->function = arena_.put(function.wire(0, 1));
    job->holds = function.holds(0, 1);
    function.mark_sent();
  }
  jobs_.emplace_hint(jobs_.end(), job->id, job);
  return job;
}

void Dispatcher::submit(Job& job, MessageWriter& items, bool are_last) {
  std::unique_lock lock(mutex_);
  room_has_grown_.wait(lock, [&] { return is_over(job) || has_cells_for(items); });
  add(job, items, are_last);
}

bool Dispatcher::has_cells_for(const MessageWriter& items) const {
  return task_table_.tasks() + std::min(items.count(), largest_batch) < usable_cells;
}

void Dispatcher::add(Job& job, MessageWriter& items, bool are_last) {
  if (is_over(job)) return;
  try {
    if (job.options.stays_here) take_snapshots(job, items);
    job.job_log.count_sent(items.bytes());
    task_table_.add(job, items);
    job.is_sealed = are_last;
  } catch (const std::exception& error) {
    end_early(job, cause_of(Outcome::unmoved, error.what()));
  }
  items.mark_sent();
  task_table_.publish();
  if (task_table_.has_packs()) segment_.announce_results_soon();
  if (job.options.stays_here && alert_ && task_table_.tasks() > nodes_->front().workers) alert_();
  settle(job);
}

void Dispatcher::take_snapshots(Job& job, const MessageWriter& messages) {
  if (job.options.stays_here->load(std::memory_order_relaxed)) {
    job.options.stays_here = nullptr;
  } else {
    snapshots_.take(messages, job.abroad->snapshots);
  }
}

void Dispatcher::on_news_for_nodes(std::function<void()> alert) {
  const std::scoped_lock lock(mutex_);
  alert_ = std::move(alert);
}

void Dispatcher::submit_soon(const std::shared_ptr<Job>& job, const std::shared_ptr<Batch>& batch) {
  const std::scoped_lock lock(mutex_);
  if (is_over(*job)) return;
  batches_.try_emplace(job, batch);
  segment_.announce_results_soon();
}

void Dispatcher::submit_batches() {
  std::erase_if(batches_, [&](const auto& listed) {
    const auto& [job, batch] = listed;
    // Its owner locks the two mutexes in the other order.
    const std::unique_lock lock(batch->mutex, std::try_to_lock);
    if (!lock || !has_cells_for(batch->items)) return false;
    if (batch->items.count() > 0) add(*job, batch->items, false);
    return true;
  });
  if (!batches_.empty()) segment_.announce_results_soon();
}

std::optional<std::uint64_t> Dispatcher::room_for(Job& job) {
  if (segment_.take_announcement()) receive();  // The supervisor may have no CPU just now.
  const std::scoped_lock lock(mutex_);
  return is_over(job) ? std::nullopt : std::optional(intake_.room_for(job));
}

void Dispatcher::wait_for_room(Job& job) {
  std::unique_lock lock(mutex_);
  room_has_grown_.wait(lock, [&] { return is_over(job) || intake_.has_plenty_of_room(); });
}

void Dispatcher::ask_for_room(std::shared_ptr<Job> job) {
  const std::scoped_lock lock(mutex_);
  if (is_over(*job)) return;
  if (std::ranges::count(asking_for_room_, job) == 0) asking_for_room_.push_back(std::move(job));
  offer_room();
}

void Dispatcher::offer_room() {
  intake_.offer_streams();
  if (!intake_.has_plenty_of_room()) return;
  room_has_grown_.notify_all();
  for (const auto& job : asking_for_room_) tell_news(*job);
  asking_for_room_.clear();
}

void Dispatcher::enlist(std::shared_ptr<Job> job, int lane) {
  const std::scoped_lock lock(mutex_);
  if (!is_finished_) intake_.enlist(std::move(job), lane);
}

std::optional<std::uint64_t> Dispatcher::next_stream(int lane) {
  std::unique_lock lock(mutex_);
  return intake_.next_stream(lock, lane);
}

void Dispatcher::leave(int lane) {
  const std::scoped_lock lock(mutex_);
  intake_.leave(lane);
}

// A use that goes untold is noticed when the reader waits, or at the supervisor's next tick.
void Dispatcher::mark_used(Job& job, std::uint64_t items) {
  job.used.store(items, std::memory_order_relaxed);
  if (items < job.used_worth_telling.load(std::memory_order_relaxed)) return;
  const std::scoped_lock lock(mutex_);
  intake_.review(job);
  intake_.offer_streams();
}

void Dispatcher::note_wait(Job& job, bool is_waiting) {
  if (!job.options.is_bounded) return;
  const std::scoped_lock lock(mutex_);
  job.is_awaited = is_waiting;
  if (!is_waiting) return;
  intake_.review(job);
  intake_.offer_streams();
}

void Dispatcher::wait(Job& job, os::Seconds timeout, std::optional<std::uint32_t> takes) {
  const auto is_ready = [&] {
    return is_over(job) || job.has_news.load(std::memory_order_relaxed) ||
           (takes && job.takes.load(std::memory_order_relaxed) != *takes);
  };
  const auto poll = [&] {
    if (segment_.take_announcement()) receive();
    return is_ready();
  };
  if (is_ready()) return;
  os::Checks checks;
  note_wait(job, true);
  if (!job.is_long.load(std::memory_order_relaxed) && timeout > os::Seconds(0)) {
    // Sequentially consistent: pairs with Segment::announce_results().
    segment_.header().pollers.fetch_add(1, std::memory_order_seq_cst);
    os::yield_until(poll, std::min(polling_time, timeout));
    segment_.header().pollers.fetch_sub(1, std::memory_order_seq_cst);
  }
  poll();
  while (!is_ready() && checks.elapsed() < timeout) {
    job.bell.sleep_unless(is_ready, std::min(checks.time_to_next(), timeout - checks.elapsed()));
    checks.due();
    os::standing_poll();
    if (!is_ready()) note_wait(job, true);
  }
  note_wait(job, false);
}

bool Dispatcher::take(Job& job, Results& results) {
  results.clear();
  const std::scoped_lock lock(mutex_);
  std::swap(results, job.results);
  if (!results.empty()) job.takes.fetch_add(1, std::memory_order_relaxed);
  job.has_news.store(false, std::memory_order_relaxed);
  return is_over(job);
}

std::vector<std::uint64_t> Dispatcher::jobs_with_news() {
  std::unique_lock lock(mutex_);
  job_has_news_.wait(lock, [&] { return is_finished_ || !jobs_with_news_.empty(); });
  return std::exchange(jobs_with_news_, {});
}

void Dispatcher::receive() {
  const std::scoped_lock lock(mutex_);
  receive_all();
  if (!batches_.empty()) submit_batches();
  task_table_.requeue();
  const auto is_holding = [](const Assignments& node) { return node.count > 0; };
  if (task_table_.tasks() < nodes_->front().workers &&
      std::ranges::any_of(assignments_, is_holding) && alert_) {
    alert_();  // A worker here is idle.
  }
  if (task_table_.has_packs() && cause_.empty()) {
    task_table_.cut_slow_packs();
    segment_.announce_results_soon();
  }
  for (Job* job : task_table_.parked_jobs()) intake_.review(*job);  // Cells may have been lacking.
  intake_.offer_streams();
}

void Dispatcher::receive_all() {
  try {
    for (int worker = 0; worker < segment_.workers() && cause_.empty() && !is_finished_; ++worker) {
      BlobStore& store = *stores_[1 + static_cast<std::size_t>(worker)];
      ResultRing(segment_, worker, store).receive([&](const Record& record) {
        if (record.outcome == Outcome::timing) return accept_timing(record, worker);
        if (record.outcome != Outcome::start_failure) return accept(record, store);
        Results cause;
        push_opened(cause, whole_job, record, store);
        stop_all(std::move(cause));
      });
    }
  } catch (const std::exception& error) {
    // Memory has run out, and it takes some to say so.
    for (const auto& [id, job] : jobs_) {
      if (!is_over(*job)) job->results = {};
    }
    stop_all(cause_of(Outcome::stopped,
                      fmt::format("the pool cannot hold its results: {}", error.what())));
  }
  for (const auto& job : std::exchange(changed_, {})) settle(*job);
}

inline void Dispatcher::accept(const Record& record, BlobStore& store) {
  Entry& entry = task_table_.at(record.ticket);
  Job& job = *entry.job;
  const std::uint64_t index = entry.next_index++;
  std::uint64_t bytes = record.wire.size();
  if (std::string_view wire = record.wire;
      is_over(job) || job.is_abandoned || record.outcome == Outcome::dropped) {
    Results dropped;
    push_opened(dropped, index, record, store);
  } else if (MessageReader(wire).has_attachments()) {
    bytes += push_opened(job.results, index, record, store);
  } else {
    job.results.push(index, record.outcome, record.wire);
  }
  job.job_log.count_received(bytes);
  if (job.options.is_bounded) Intake::count(job, index, entry.bytes / entry.items, bytes);
  if (changed_.empty() || changed_.back().get() != &job) changed_.push_back(jobs_.at(job.id));
  if (record.outcome != Outcome::value && record.outcome != Outcome::dropped) job.has_failed = true;
  entry.attempts = 0;
  if (--entry.left == 0 || record.outcome == Outcome::dropped) task_table_.release(entry);
}

// The item's result is still to come, so its task is listed.
void Dispatcher::accept_timing(const Record& record, int worker) {
  std::string_view wire = record.wire;
  Job& job = *task_table_.at(record.ticket).job;
  if (is_over(job)) return;
  const auto timing = pool::take<Timing>(wire);
  if (segment_.settings().is_remote()) {
    job.abroad->laps.push_back({worker, timing});
  } else {
    job.job_log.add({worker, timing});
  }
  const sched::Lap& lap = timing.lap;
  if (lap.skipped == 0 && lap.busy > tiny_item_seconds) job.has_tiny_items = false;
  if (lap.skipped >= largest_pack / 2) {  // Fewer say little.
    job.has_tiny_items = lap.done - lap.since < tiny_item_seconds * lap.skipped;
  }
}

void Dispatcher::lose_worker(int worker, Outcome outcome, std::string_view how) {
  const std::scoped_lock lock(mutex_);
  receive_all();
  Entry* held = task_table_.held_by(worker);
  if (held == nullptr) return;
  Job& job = *held->job;
  if (!is_over(job) && held->attempts++ == retries_) {
    --held->left;
    const std::string tries =
        retries_ > 0 ? fmt::format(", on the last of {} tries", retries_ + 1L) : "";
    job.results.push_text(held->next_index++, outcome, fmt::format("{}{}", how, tries));
    job.read_ahead.record(0);
    job.has_failed = true;
    held->attempts = 0;
  }
  if (is_over(job) || held->left == 0) {
    task_table_.release(*held);
  } else {
    task_table_.add_again(*held);
  }
  settle(job);
}

void Dispatcher::end_early(Job& job, const Results& cause) {
  if (is_over(job)) return;
  job.results.push_all(cause);
  task_table_.withdraw_all(job);
  if (job.options.is_map) {
    for (const WorkersLap& each : running_laps(job)) job.job_log.add(each);
  }
  mark_over(job, std::nullopt);
}

void Dispatcher::mark_over(Job& job, std::optional<std::uint64_t> items) {
  segment_.mark_ended(job.id);
  if (auto log = job.job_log.close(items)) {
    last_map_ = std::move(log);
    newer_map_.reset();
  }
  if (job.abroad && job.abroad->assigned > 0 && alert_) alert_();
  // Release: pairs with the acquire in is_over(), for a thread without the mutex.
  job.is_over.store(true, std::memory_order_release);
  job.bell.ring();
  room_has_grown_.notify_all();
  report_if_watched(job);
}

void Dispatcher::watch(Job& job) {
  const std::scoped_lock lock(mutex_);
  job.is_watched = true;
  if (is_over(job) || job.has_news.load(std::memory_order_relaxed)) report_if_watched(job);
}

void Dispatcher::tell_news(Job& job) {
  if (job.has_news.exchange(true, std::memory_order_relaxed)) return;
  job.bell.ring();
  report_if_watched(job);
}

void Dispatcher::report_if_watched(const Job& job) {
  if (!job.is_watched) return;
  jobs_with_news_.push_back(job.id);
  if (segment_.settings().is_remote() && alert_) alert_();
  job_has_news_.notify_all();
}

// Tells whoever waits for a change in `job`, and lets go of it if nothing more can happen.
void Dispatcher::settle(Job& job) {
  job.is_long.store(job.tasks > 2 * static_cast<std::uint64_t>(segment_.workers()),
                    std::memory_order_relaxed);
  if (job.has_failed && job.options.fails_fast) end_early(job, {});
  intake_.review(job);
  if (!is_over(job) && job.is_sealed && job.tasks == 0) mark_over(job, job.submitted);
  const bool is_wanted = job.options.is_prompt || segment_.settings().is_remote();
  if (!is_over(job) && !job.results.empty() && (is_wanted || job.results.is_large()))
    tell_news(job);
  offer_room();
  const auto listed = is_over(job) && job.tasks == 0 ? jobs_.find(job.id) : jobs_.end();
  if (listed == jobs_.end()) return;
  arena_.release(job.function);
  arena_.release(std::exchange(job.holds, {}));
  jobs_.erase(listed);
  if (is_closed_ && jobs_.empty()) segment_.call_supervisor();
}

void Dispatcher::abandon(Job& job) {
  const std::scoped_lock lock(mutex_);
  job.is_abandoned = true;
  job.results = {};
  settle(job);
}

void Dispatcher::cancel(Job& job) {
  const std::scoped_lock lock(mutex_);
  if (!is_over(job)) receive_all();  // For the times of the items that are done.
  end_early(job, cause_of(Outcome::cancelled, ""));
  settle(job);
}

void Dispatcher::cancel_streams() {
  const std::scoped_lock lock(mutex_);
  receive_all();
  std::vector<std::shared_ptr<Job>> streams;
  for (const auto& [id, job] : jobs_) {
    if (job->options.is_prompt) streams.push_back(job);
  }
  for (const auto& job : streams) {
    end_early(*job, cause_of(Outcome::cancelled, ""));
    settle(*job);
  }
}

bool Dispatcher::withdraw(Job& job) {
  const std::scoped_lock lock(mutex_);
  if (is_over(job)) return false;
  task_table_.for_each_of(job, [&](Entry& entry) {
    if (entry.attempts == 0) task_table_.withdraw(entry);
  });
  if (job.tasks > 0) return false;
  end_early(job, cause_of(Outcome::cancelled, ""));
  settle(job);
  return true;
}

bool Dispatcher::has_started(Job& job) {
  const std::scoped_lock lock(mutex_);
  bool started = job.abroad && job.abroad->assigned > 0;
  task_table_.for_each_of(job, [&](const Entry& entry) {
    started = started || entry.attempts > 0 || task_table_.claimant(entry);
  });
  return started;
}

std::shared_ptr<const sched::RunLog> Dispatcher::last_map() {
  const std::scoped_lock lock(mutex_);
  receive_all();
  const auto running = newer_map_.lock();
  return running ? running->job_log.so_far(running_laps(*running)) : last_map_;
}

void Dispatcher::trace_running() {
  const std::scoped_lock lock(mutex_);
  for (const auto& [id, job] : jobs_) {
    if (is_over(*job)) continue;
    for (const WorkersLap& each : running_laps(*job)) job->job_log.trace_unfinished(each);
  }
}

std::vector<WorkersLap> Dispatcher::running_laps(const Job& job) {
  std::vector<WorkersLap> laps;
  task_table_.for_each_of(job, [&](const Entry& entry) {
    const auto worker = task_table_.claimant(entry);
    const auto timing =
        worker ? time_running(segment_.slot(*worker), entry.next_index) : std::nullopt;
    if (worker && timing) laps.push_back({*worker, *timing});
  });
  if (!job.abroad || job.abroad->assigned == 0) return laps;
  for (const Assignments& node : assignments_) node.list_running(job.id, laps);
  return laps;
}

void Dispatcher::close() {
  const std::scoped_lock lock(mutex_);
  is_closed_ = true;
  intake_.close();
  for (const auto& [id, job] : jobs_) intake_.review(*job);
  offer_room();
  segment_.call_supervisor();
}

void Dispatcher::stop(std::string_view why) {
  const std::scoped_lock lock(mutex_);
  receive_all();
  stop_all(cause_of(Outcome::stopped, why));
}

void Dispatcher::stop_all(Results cause) {
  if (!cause_.empty()) return;
  cause_ = std::move(cause);
  segment_.stop();
  for (const auto& [id, job] : jobs_) end_early(*job, cause_);
  segment_.call_supervisor();
  if (alert_) alert_();
}

bool Dispatcher::is_drained() {
  const std::scoped_lock lock(mutex_);
  const auto is_tentative = [](const auto& listed) {
    return listed.second->is_tentative.load(std::memory_order_relaxed);
  };
  if (!is_closed_ || !std::ranges::all_of(jobs_, is_tentative)) return false;
  while (!jobs_.empty()) {
    const std::shared_ptr<Job> job = jobs_.begin()->second;
    end_early(*job, cause_of(Outcome::stopped, "the pool was closed before this call had begun."));
    settle(*job);
  }
  if (alert_) alert_();
  return true;
}

bool Dispatcher::has_stopped() {
  const std::scoped_lock lock(mutex_);
  return !cause_.empty();
}

std::vector<bool> Dispatcher::busy_workers() {
  const std::scoped_lock lock(mutex_);
  return task_table_.busy_workers();
}

void Dispatcher::finish() {
  const std::scoped_lock lock(mutex_);
  for (const auto& [id, job] : jobs_) {
    job->holds.clear();
    job->tasks = 0;
  }
  jobs_.clear();
  greeting_holds_.clear();
  asking_for_room_.clear();
  batches_.clear();
  intake_.finish();
  for (Assignments& node : assignments_) node = {};
  snapshots_ = {};
  task_table_.clear();
  is_finished_ = true;
  job_has_news_.notify_all();
}

}  // namespace shoal::pool
