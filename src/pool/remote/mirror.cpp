#include "pool/remote/mirror.h"

#include <fmt/format.h>

#include <cmath>
#include <limits>

namespace shoal::pool {
namespace {

// For each worker, as for the results of a stream that wait to be used.
constexpr std::uint64_t most_unsent_bytes = std::uint64_t{16} << 20U;
// For what gives no alert: a result while its worker stays busy, a worker that has started, or one
// that has left an item of a job that is over.
constexpr os::Seconds watching_interval{busy_seconds};

}  // namespace

void Mirror::receive(std::string_view frames) {
  streams_.in.read(frames, [&](const Frame& frame) {
    if (!has_failed_ && !is_ending_) accept(frame);
  });
}

void Mirror::accept(const Frame& frame) {
  std::string_view bytes = text_of(frame.contents);
  switch (frame.kind) {
    case FrameKind::open:
      return open(take<RemoteSettings>(bytes));
    case FrameKind::greeting:
      return greet(bytes);
    case FrameKind::job: {
      const auto options = take<RemoteJob>(bytes);
      MessageWriter function = engine_->writer();
      if (!bytes.empty()) imports_->read_message(bytes, function);
      return open_job(frame.id, options, function);
    }
    case FrameKind::tasks:
      return submit(frame.id, bytes);
    case FrameKind::end_job:
      return end_job(frame.id, !bytes.empty());
    case FrameKind::recall:
      return give_back(frame.id, true);
    default:
      return imports_->accept(frame);
  }
}

void Mirror::open(const RemoteSettings& settings) {
  PoolOptions options{.processes = settings.workers, .retries = settings.retries};
  if (settings.threads > 0) options.threads = settings.threads;
  if (std::isfinite(settings.task_timeout))
    options.task_timeout = os::Seconds(settings.task_timeout);
  engine_ =
      Engine::create(options, settings.tasks_per_worker, {.first_worker = settings.first_worker});
  imports_ = std::make_unique<Imports>(engine_->segment(), engine_->writer().store());
  MessageWriter nothing = engine_->writer();
  open_job(0, {}, nothing);
}

void Mirror::greet(std::string_view bytes) {
  MessageWriter messages = engine_->writer();
  while (!bytes.empty()) imports_->read_message(bytes, messages);
  engine_->dispatcher().greet(messages);
  start_(engine_);
  has_started_ = true;
}

void Mirror::open_job(std::uint64_t id, const RemoteJob& options, MessageWriter& function) {
  // Not a map, since its log is kept where the program is.
  const auto job = engine_->dispatcher().open({.chunk = options.chunk,
                                               .is_map = false,
                                               .is_prompt = options.is_prompt != 0,
                                               .fails_fast = options.fails_fast != 0},
                                              "", function);
  jobs_[id] = job;
  streams_.job_changed_at = os::now();
  ids_there_[job->id] = id;
  engine_->dispatcher().watch(*job);
}

void Mirror::submit(std::uint64_t id, std::string_view bytes) {
  const auto first = take<std::uint64_t>(bytes);
  const auto attempts = take<int>(bytes);
  MessageWriter items = engine_->writer();
  imports_->read_pieces(bytes, items);
  while (!bytes.empty()) imports_->read_message(bytes, items);
  Hosting(engine_->dispatcher()).submit(*jobs_.at(id), first, attempts, items);
}

void Mirror::end_job(std::uint64_t id, bool is_answer_wanted) {
  streams_.job_changed_at = os::now();
  const auto found = jobs_.find(id);
  ids_there_.erase(found->second->id);
  engine_->dispatcher().cancel(*found->second);
  if (is_answer_wanted) {
    ending_.insert(id);
  } else {
    jobs_.erase(found);
  }
}

// The results go first, since the rest of a chunk may be among what is given back.
void Mirror::give_back(std::uint64_t most, bool is_answer_wanted) {
  std::vector<ItemRange> given = Hosting(engine_->dispatcher()).give_back(most);
  for (ItemRange& items : given) items.job = ids_there_.at(items.job);
  report_results();
  if (given.empty() && !is_answer_wanted) return;
  streams_.out.write(FrameKind::returned, 0, as_text<ItemRange>(given));
}

os::Seconds Mirror::report() {
  if (is_ending_) return watching_interval;
  if (has_failed_ || !has_started_) return os::forever;
  report_starts();
  report_running();
  report_results();
  const auto workers = static_cast<std::uint64_t>(engine_->workers());
  if (streams_.out.backlog() > workers * most_unsent_bytes) {
    give_back(std::numeric_limits<std::uint64_t>::max(), false);
  }
  std::erase_if(ending_, [&](std::uint64_t id) {
    if (Hosting(engine_->dispatcher()).has_tasks(*jobs_.at(id))) return false;
    streams_.out.write(FrameKind::forgotten, id);
    jobs_.erase(id);
    return true;
  });
  if (ready_ < workers || !ending_.empty()) return watching_interval;
  return os::Seconds(jobs_.size() > 1 ? std::max(streams_.rest, busy_seconds) : beat_seconds);
}

void Mirror::report_starts() {
  if (std::cmp_equal(ready_, engine_->workers()) || engine_->segment().is_stopping()) return;
  std::uint64_t started = 0;
  for (int worker = 0; worker < engine_->workers(); ++worker) {
    const Phase phase = engine_->segment().slot(worker).phase.load(std::memory_order_relaxed);
    started += phase != Phase::starting ? 1 : 0;
  }
  if (started <= ready_) return;
  ready_ = started;
  streams_.out.write(FrameKind::ready, ready_);
}

void Mirror::report_running() {
  if (jobs_.size() == 1 || os::now() - running_told_at_ < beat_seconds) return;
  running_told_at_ = os::now();
  std::vector<RunningLap> laps = Hosting(engine_->dispatcher()).running();
  std::erase_if(laps, [&](const RunningLap& each) { return !ids_there_.contains(each.job); });
  for (RunningLap& each : laps) each.job = ids_there_.at(each.job);
  if (!laps.empty()) streams_.out.write(FrameKind::running, 0, as_text<RunningLap>(laps));
}

void Mirror::report_results() {
  const std::vector<std::uint64_t> news = Hosting(engine_->dispatcher()).jobs_with_news();
  for (const std::uint64_t own : news) {
    const auto there = ids_there_.find(own);
    if (there != ids_there_.end()) report_results_of(there->second, *jobs_.at(there->second));
  }
}

void Mirror::report_results_of(std::uint64_t id, Job& job) {
  Hosting(engine_->dispatcher()).take(job, results_, laps_);
  if (!laps_.empty()) streams_.out.write(FrameKind::laps, id, as_text<WorkersLap>(laps_));
  Bytes contents;
  const auto send = [&] {
    if (contents.size() > 0) streams_.out.write(FrameKind::results, id, contents.from(0));
    contents.truncate(0);
  };
  const auto add = [&](const WireResult& result) {
    if (!result.buffers.empty()) send();
    for (const MappedBlob& buffer : result.buffers) streams_.out.write(FrameKind::blob, 0, buffer);
    contents.put(result.index, result.outcome);
    contents.append(result.wire);
    if (!result.buffers.empty()) send();
  };
  results_.pop_all_unread([&](const WireResult& result) {
    if (result.outcome == Outcome::start_failure && id != 0) return;
    if (result.outcome < Outcome::unmoved) return add(result);
    std::string_view wire = result.wire;
    const std::string_view text = MessageReader(wire).message({}).body;
    if (result.outcome == Outcome::stopped) return id == 0 ? fail(text) : void();
    Results placed;
    placed.push_text(result.index, result.outcome, fmt::format("{}, on {}", text, node_name_));
    placed.pop_all_unread(add);
  });
  send();
}

void Mirror::fail(std::string_view why) {
  if (std::exchange(has_failed_, true)) return;
  streams_.out.write(FrameKind::failed, 0, why);
}

void Mirror::close() {
  is_ending_ = true;
  if (!engine_) return;
  for (const auto& [id, job] : jobs_) engine_->dispatcher().cancel(*job);
  engine_->dispatcher().close();
}

void Mirror::terminate(bool is_interrupted) {
  is_ending_ = true;
  if (engine_) engine_->terminate(is_interrupted);
}

}  // namespace shoal::pool
