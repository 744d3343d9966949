#include "pool/parent/intake.h"

#include <algorithm>
#include <utility>

namespace shoal::pool {
namespace {

// Half of the cells stay free, for threads that find room at the same time.
constexpr std::uint64_t most_tasks = cell_count / 2;
constexpr std::uint64_t tasks_to_resume_at = most_tasks / 4 * 3;
constexpr std::uint64_t most_queued_bytes = arena_bytes / 2;
constexpr double seconds_until_stuck = 1;

std::uint64_t less_by(std::uint64_t from, std::uint64_t taken) {
  return from - std::min(from, taken);
}

std::uint64_t items_per_task(const Job& job) {
  return std::max<std::uint64_t>(job.options.chunk, 1);
}

}  // namespace

bool Intake::has_room(std::uint64_t task_limit) const {
  return task_table_.tasks() < task_limit && (task_table_.bytes() < most_queued_bytes ||
                                              task_table_.tasks() <= takers_ + (takers_ / 2));
}

bool Intake::has_plenty_of_room() const { return has_room(tasks_to_resume_at); }

Intake::Allowance Intake::allowance(const Job& job, double now) const {
  if (!job.options.is_bounded || is_closed_) return {unbounded, unbounded};
  const sched::ReadAhead& ahead = job.read_ahead;
  const std::uint64_t unused = less_by(job.submitted, ahead.used());
  if (job.options.bound != 0) return {less_by(job.options.bound, unused), job.options.bound};
  const std::uint64_t chunk = items_per_task(job);
  const std::uint64_t window = ahead.items(workers_, chunk);
  // Such jobs may never end, so all together they get no more of the queue than one does.
  if (job.is_abandoned) return {less_by(window, task_table_.tasks() * chunk), window};
  if (ahead.is_full(workers_, chunk)) return {less_by(end_of_runs(job), job.submitted), window};
  if (!ahead.is_stalled(now, job.is_awaited)) return {less_by(window, unused), window};
  return {std::min(less_by(window, job.tasks * chunk),
                   less_by(ahead.most_items(workers_, chunk), unused)),
          window};
}

std::uint64_t Intake::room_for(const Job& job) const {
  const std::uint64_t items = allowance(job, job.options.is_bounded ? os::now() : 0).items;
  if (items == 0 || !has_room(most_tasks)) return 0;
  return job.options.chunk != 0 ? job.options.chunk : std::min(items, largest_batch);
}

void Intake::count(Job& job, std::uint64_t index, std::uint64_t item_bytes, std::uint64_t bytes) {
  constexpr std::uint64_t smallest_held = 4096;
  if (bytes >= smallest_held && !job.is_abandoned) {
    job.read_ahead.hold(job.options.is_ordered ? index : job.read_ahead.finished(), bytes);
  }
  job.read_ahead.record(bytes + item_bytes);
}

void Intake::review(Job& job) {
  if (!job.options.is_bounded || is_over(job)) return;
  const double now = os::now();
  const std::uint64_t used = job.used.load(std::memory_order_relaxed);
  job.read_ahead.note_use(used, now);
  if (job.options.bound == 0) park_or_resume(job);
  const std::uint64_t step = job.parked_from == unbounded ? allowance(job, now).of / 16 : 0;
  job.used_worth_telling.store(used + step, std::memory_order_relaxed);
}

// The index from which a stream's items must wait.
std::uint64_t Intake::end_of_runs(const Job& job) const {
  const sched::ReadAhead& ahead = job.read_ahead;
  const std::uint64_t chunk = items_per_task(job);
  if (is_closed_ || job.is_abandoned) return unbounded;
  if (!ahead.is_full(workers_, chunk)) return ahead.used() + ahead.most_items(workers_, chunk);
  // The results that wait may all be behind the one that the reader needs.
  return job.options.is_ordered ? ahead.used() + sched::ReadAhead::fewest_items(workers_, chunk)
                                : 0;
}

// Results that turn large find many items in the queue already, which must wait.
void Intake::park_or_resume(Job& job) {
  const std::uint64_t end = end_of_runs(job);
  if (job.parked_from < end) task_table_.resume(job, end);
  // Some slack keeps tasks from going back and forth as the estimate wavers.
  const std::uint64_t slack = less_by(end, job.read_ahead.used()) / 2;
  if (less_by(job.queued_until, slack) > end) task_table_.park(job, end);
}

void Intake::enlist(std::shared_ptr<Job> job, int lane) {
  streams_.push_back({std::move(job), lane});
  offer_streams();
}

// It asks for a good deal of room, so that the thread wakes less often.
std::optional<int> Intake::taker_of(const Stream& stream, double now) {
  const auto away = away_since_.find(stream.lane);
  const bool is_away = away != away_since_.end();
  if (is_away && (stream.lane == 0 || now - away->second < seconds_until_stuck))
    return std::nullopt;
  if (Job& job = *stream.job; !is_over(job)) {
    job.read_ahead.note_use(job.used.load(std::memory_order_relaxed), now);
    const Allowance allowed = allowance(job, now);
    if (!has_plenty_of_room() || allowed.items <= allowed.of / 4) return std::nullopt;
  }
  return is_away ? 0 : stream.lane;
}

void Intake::offer_streams() {
  if (streams_.empty()) return;
  const double now = os::now();
  if (std::ranges::any_of(streams_,
                          [&](const Stream& each) { return taker_of(each, now).has_value(); })) {
    stream_is_hungry_.notify_all();
  }
}

std::optional<std::uint64_t> Intake::next_stream(std::unique_lock<std::mutex>& lock, int lane) {
  away_since_.erase(lane);
  for (; !is_finished_; stream_is_hungry_.wait(lock)) {
    const double now = os::now();
    const auto hungry = std::ranges::find_if(streams_, [&](const Stream& each) {
      return (lane == 0 || each.lane == lane) && taker_of(each, now) == lane;
    });
    if (hungry == streams_.end()) continue;
    const std::uint64_t id = hungry->job->id;
    streams_.erase(hungry);
    away_since_[lane] = now;
    return id;
  }
  return std::nullopt;
}

void Intake::finish() {
  is_finished_ = true;
  streams_.clear();
  stream_is_hungry_.notify_all();
}

}  // namespace shoal::pool
