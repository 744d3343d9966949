#include "pool/worker/worker.h"

#include <shoal/error.h>

#include <algorithm>
#include <new>
#include <utility>

#include "os/child.h"
#include "pool/shared/control.h"

namespace shoal::pool {
namespace {

constexpr std::size_t most_known_jobs = 32;
// An idle worker wakes this often, to let go of what finished jobs have left.
constexpr os::Seconds nap{1};
// Workers that hold nothing wake at most this often, all of them together.
constexpr double naps_per_second = 16;
// Loading a function may import libraries, which is not the item's doing.
constexpr os::Seconds loading_allowance{60};
// After so many bytes of a stream's results, the parent gets the time to hold later items back.
constexpr std::uint64_t most_unreceived_bytes = std::uint64_t{4} << 20U;

}  // namespace

Worker::Worker(WorkerContext context) : context_(std::move(context)) {}

void Worker::fail_to_start(os::FunctionRef<void(MessageWriter&)> write) {
  write(result_);
  result_.finish_message();
  send(0, Outcome::start_failure);
  announce();
}

void Worker::serve(Runtime& runtime) {
  slot_.phase.store(Phase::serving, std::memory_order_relaxed);
  watch_.wake(os::now());
  for (run_chunk(runtime); !is_done(); run_chunk(runtime)) {
    if (find_chunk()) {
      if (std::exchange(was_idle_, false)) watch_.wake(os::now());
      continue;
    }
    was_idle_ = true;
    announce();
    forget_ended_jobs();
    const os::Seconds long_nap = std::max(nap, os::Seconds(segment_.workers() / naps_per_second));
    runtime.idle([&] {
      claimer_.wait(jobs_.empty() ? long_nap : nap,
                    [&] { return mappings_.has_news(segment_.header()); });
      os::check_interrupts();
    });
  }
  announce();
  slot_.phase.store(Phase::retired, std::memory_order_relaxed);
  jobs_.clear();
}

bool Worker::is_done() const {
  const std::uint64_t limit = segment_.settings().tasks_per_worker;
  return segment_.is_stopping() || (limit != 0 && tasks_done_ >= limit);
}

bool Worker::find_chunk() {
  const auto size = [&](std::uint64_t job, std::uint64_t waiting) -> std::uint64_t {
    const KnownJob* known = find(job);
    if (known == nullptr || !known->is_adaptive) return 1;
    const std::uint64_t items = known->chunks.next(waiting * known->items_per_task,
                                                   static_cast<std::uint64_t>(segment_.workers()));
    return std::max<std::uint64_t>(items / known->items_per_task, 1);
  };
  return claimer_.take_chunk(size) || claimer_.steal_chunk();
}

void Worker::run_chunk(Runtime& runtime) {
  const double start = os::now();
  watch_.open_chunk(start);
  const std::uint64_t before = tasks_done_;
  items_taken_ = 0;
  while (!is_done()) {
    const auto ticket = claimer_.claim();
    if (!ticket) break;
    run_task(runtime, *ticket);
    ++tasks_done_;
  }
  if (KnownJob* known = tasks_done_ > before ? find(last_job_) : nullptr) {
    known->chunks.record(items_taken_, os::now() - start);
    known->items_per_task = items_taken_ / (tasks_done_ - before);
  }
}

inline void Worker::run_task(Runtime& runtime, std::uint64_t ticket) {
  // A copy, since the parent may reuse the cell as soon as the last result is sent.
  const Task task = segment_.cell(ticket).task;
  const std::uint64_t job = segment_.cell(ticket).job.load(std::memory_order_relaxed);
  if (std::exchange(last_job_, job) != job) {
    announce();  // It may have finished the job before, and this item may take long.
    forget_ended_jobs();
    watch_.open_chunk(os::now());
  }
  std::string_view wire = task.is(Task::in_place)
                              ? std::string_view(task.inline_items.data(), task.inline_items.size())
                              : bytes_of(task.items, task_bytes_);
  unannounced_bytes_ += wire.size();
  items_taken_ += task.count();
  const bool is_pack = task.is(Task::packed);
  if (is_pack) claimer_.begin_pack(ticket, task.done);
  for (std::uint32_t position = 0; position < task.count() && !segment_.is_stopping(); ++position) {
    // First, since the items of a pack that was cut may be gone.
    if (is_pack && position > task.done && !claimer_.claim_in_pack(ticket, position)) break;
    const MessageReader item(wire);
    if (position < task.done) continue;
    const std::uint64_t index = task.first_index + position;
    const bool is_at_end = position + 1 == task.count();
    if (item.has_attachments() || (is_at_end && !claimer_.has_more())) watch_.stop_skimming();
    const Outcome outcome = run_item(runtime, job, task, index, item);
    if (watch_.ends_lap()) {
      const bool ends_task = is_at_end || (is_pack && claimer_.is_pack_cut());
      send_timing(ticket, index, ends_task && !claimer_.has_more());
    }
    const bool is_last = is_at_end || outcome == Outcome::dropped;
    if (is_last && task_bytes_.memory) task_bytes_ = {};
    send(ticket, outcome);
    tell_parent(job, task, item, outcome);
    if (is_last) break;
  }
}

// Waking the parent costs as much as a short item, so it is put off until the parent has memory to
// free or to fill.
inline void Worker::tell_parent(std::uint64_t job, const Task& task, const MessageReader& item,
                                Outcome outcome) {
  const bool ends_job = outcome != Outcome::value && task.is(Task::fails_fast);
  if (ends_job) segment_.mark_ended(job);
  if (ends_job || item.has_attachments() || unannounced_bytes_ > result_ring_bytes / 2) {
    announce();
  } else if (task.is(Task::prompt) && !task.is(Task::packed)) {  // The parent watches packs anyway.
    segment_.announce_results_soon();
  }
  if (unreceived_bytes_ < most_unreceived_bytes) return;
  unreceived_bytes_ = 0;
  if (task.is(Task::bounded)) result_ring_.wait_until_received();
}

// The item's buffers are closed before its result is sent, so that the parent can reuse them.
inline Outcome Worker::run_item(Runtime& runtime, std::uint64_t job, const Task& task,
                                std::uint64_t index, const MessageReader& item) {
  Outcome outcome = Outcome::dropped;
  try {
    if (!segment_.has_ended(job)) {
      if (function_ == nullptr) load(runtime, job, task);
      start_clock(os::Seconds(0));
      if (item.has_attachments()) open(item, buffers_);
      outcome = function_->call(index, item.message(buffers_), result_, watch_);
      if (generation_ != os::fork_generation()) os::exit_child(0);  // It forked, and returned.
    }
    result_.finish_message();
  } catch (const Error& error) {
    outcome = explain(error.what());
  } catch (const std::bad_alloc&) {
    outcome = explain("memory ran out");
  }
  buffers_.clear();
  stop_clock();
  return outcome;
}

Outcome Worker::explain(std::string_view why) {
  result_.restart_message();
  result_.body().append(why);
  result_.finish_message();
  return Outcome::unmoved;
}

void Worker::load(Runtime& runtime, std::uint64_t job, const Task& task) {
  if (KnownJob* known = find(job)) {
    std::rotate(known, known + 1, jobs_.data() + jobs_.size());
    function_ = jobs_.back().function.get();
    return;
  }
  start_clock(loading_allowance);
  if (jobs_.size() == most_known_jobs) jobs_.erase(jobs_.begin());
  MappedBlob holder;
  std::vector<MappedBlob> buffers;
  std::string_view wire = bytes_of(task.function, holder);
  jobs_.push_back(
      {.id = job,
       .function = runtime.load(wire.empty() ? Message{} : open(MessageReader(wire), buffers)),
       .is_adaptive = task.is(Task::adaptive)});
  function_ = jobs_.back().function.get();
  stop_clock();
}

Worker::KnownJob* Worker::find(std::uint64_t job) {
  const auto found = std::ranges::find(jobs_, job, &KnownJob::id);
  return found != jobs_.end() ? &*found : nullptr;
}

void Worker::forget_ended_jobs() {
  function_ = nullptr;
  std::erase_if(jobs_, [&](const KnownJob& job) { return segment_.has_ended(job.id); });
  mappings_.drop_orphans(segment_.header());
}

std::string_view Worker::bytes_of(ArenaRef ref, MappedBlob& holder) const {
  if (ref.is_stored == 0) return {segment_.arena() + ref.offset, ref.size};
  holder = context_.inputs->open({ref.offset, ref.size});
  return text_of(holder);
}

MappedBlob Worker::open_stored(Blob blob) const {
  if (is_remote()) blob.offset = segment_.local_offset(blob.offset);
  return context_.inputs->open(blob);
}

Message Worker::open(const MessageReader& reader, std::vector<MappedBlob>& buffers) {
  open_attachments(reader, segment_, *context_.inputs, buffers);
  for (const MappedBlob& buffer : buffers) {
    auto region = os::SharedMemory::containing(buffer.memory.get());
    if (region) mappings_.keep(std::move(region));
  }
  return reader.message(buffers);
}

inline void Worker::start_clock(os::Seconds allowance) {
  if (segment_.settings().is_timed == 0) return;
  const auto start = os::Clock::now() + std::chrono::duration_cast<os::Clock::duration>(allowance);
  slot_.started.store(start.time_since_epoch().count(), std::memory_order_relaxed);
}

// A worker that is about to be killed must not take another item with it.
inline void Worker::stop_clock() {
  if (segment_.settings().is_timed == 0) return;
  if (slot_.started.exchange(0, std::memory_order_relaxed) == doomed) os::exit_child(1);
}

inline void Worker::send(std::uint64_t ticket, Outcome outcome) {
  // A skimming watch would blame a wait on the next item.
  unannounced_bytes_ +=
      result_ring_.send({ticket, outcome, result_.wire(0, 1)}, [&] { watch_.stop_skimming(); });
  if (result_.has_holds()) {
    unannounced_bytes_ += result_.bytes();
    unreceived_bytes_ += result_.bytes();
  }
  result_.mark_sent();
}

void Worker::send_timing(std::uint64_t ticket, std::uint64_t index, bool closes_chunk) {
  const Timing timing{watch_.take_lap(index, closes_chunk), pid_};
  const std::string_view wire(reinterpret_cast<const char*>(&timing), sizeof(timing));
  unannounced_bytes_ +=
      result_ring_.send({ticket, Outcome::timing, wire}, [&] { watch_.stop_skimming(); });
  // The sooner the parent knows that items are tiny, the more of them it packs.
  if (timing.lap.skipped >= largest_pack / 2 && std::exchange(tiny_job_, last_job_) != last_job_) {
    segment_.announce_results();
  }
}

void Worker::announce() {
  watch_.stop_skimming();
  if (std::exchange(unannounced_bytes_, 0) != 0) segment_.announce_results();
}

}  // namespace shoal::pool
