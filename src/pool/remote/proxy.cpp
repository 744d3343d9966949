#include "pool/remote/proxy.h"

#include <shoal/error.h>

#include <algorithm>

#include "os/rounding.h"

namespace shoal::pool {
namespace {

void smooth(double& mean, double sample) { mean += (std::max(sample, 0.0) - mean) / 4; }

bool is_prompt(const Job& job) { return job.options.is_prompt || !job.options.is_map; }

void count_crossing(const Job& job, std::uint64_t bytes) {
  if (sched::Traffic* traffic = job.job_log.traffic()) {
    traffic->bytes_between_nodes.fetch_add(bytes, std::memory_order_relaxed);
  }
}

}  // namespace

Proxy::Proxy(Engine& engine, std::size_t node, Streams streams, const Peer& peer,
             const RemoteSettings& settings, const MessageWriter& greeting,
             const Snapshots::Taken& standing)
    : node_(node),
      streams_(std::move(streams)),
      peer_(peer),
      first_worker_(settings.first_worker),
      workers_here_(static_cast<std::uint64_t>(engine.workers())),
      all_workers_(sched::count_workers(engine.dispatcher().nodes())),
      exports_(streams_.out, greeting.store()),
      trip_there_(peer.round_trip / 2),
      trip_back_(peer.round_trip / 2) {
  Bytes contents;
  contents.put(settings);
  streams_.out.write(FrameKind::open, 0, contents.from(0));
  exports_.set_standing(standing);
  const std::vector<Hold> holds = greeting.holds(0, greeting.count());
  Outbound messages{greeting.wire(0, greeting.count()), holds};
  contents.truncate(0);
  exports_.write(messages, greeting.count(), standing, contents);
  streams_.out.write(FrameKind::greeting, 0, contents.from(0));
}

sched::Pace& Proxy::pace_of(const Job& job) {
  if (!job.options.is_map) return single_calls_;
  const auto known = jobs_.find(job.id);
  return known != jobs_.end() ? known->second.pace : unknown_;
}

// While there is plenty to do, a longer lead costs nothing, and covers a run of quick items. A
// single call that waits there can no longer be cancelled.
std::uint64_t Proxy::tasks_to_hold(const Job& job, std::uint64_t share) {
  const sched::Pace& pace = pace_of(job);
  const std::uint64_t least = pace.tasks_to_hold(ready_, trip());
  if (!job.options.is_map) return std::min(least, 2 * ready_);
  const double rests =
      is_prompt(job) ? 0 : 3 * sched::longest_rest(os::now() - job.abroad->opened_at);
  return std::clamp(share / 2, least, pace.tasks_to_hold(ready_, (4 * trip()) + rests));
}

// Each message takes a CPU from a worker at both ends, so a node with much to do is left alone.
void Proxy::choose_rest(const Assigning& accounts) {
  double rest = 0;
  if (jobs_.size() == 1 && accounts.held() > ready_ && !is_recalling_) {
    const Known& known = jobs_.begin()->second;
    const double age = os::now() - known.job->abroad->opened_at;
    if (!is_prompt(*known.job)) rest = known.pace.rest_with(accounts.held(), ready_, age);
  }
  if (rest > 0) rested_at_ = os::now();
  if (rest >= streams_.rest / 2 && rest <= streams_.rest) return;
  streams_.owes_credit |= rest < streams_.rest;
  streams_.rest = rest;
}

// The workers here may finish what waits before a task could be there and back. That is only a
// guess, so they get the time of one trip to prove it.
bool Proxy::is_worth_a_trip(const Job& job, std::uint64_t waiting, double now) {
  const std::uint64_t unfinished = job.tasks * std::max<std::uint64_t>(job.options.chunk, 1);
  if (swiftness_.is_too_swift(job.id, job.submitted - std::min(job.submitted, unfinished), now))
    return false;
  const auto seconds = pace_of(job).task_seconds();
  if (!seconds) return now - job.abroad->opened_at >= peer_.round_trip / 2;
  const double left = *seconds * static_cast<double>(waiting) / static_cast<double>(workers_here_);
  if (!job.is_sealed || left >= trip()) {
    hesitating_since_.reset();
    return true;
  }
  if (!hesitating_since_) hesitating_since_ = now;
  return now - *hesitating_since_ >= trip();
}

bool Proxy::supply(Assigning& accounts) {
  end_jobs();
  has_room_ = ready_ > 0;
  if (const std::int64_t surplus = accounts.surplus(); surplus > 0 && ready_ > 0) {
    assign(accounts, static_cast<std::uint64_t>(surplus));
  } else {
    hesitating_since_.reset();
    idle_since_.reset();
  }
  exports_.sweep();
  choose_rest(accounts);
  return has_room_;
}

void Proxy::assign(Assigning& accounts, std::uint64_t surplus) {
  const double now = os::now();
  const std::uint64_t before = accounts.held();
  const std::uint64_t idle = ready_ - std::min(ready_, before);
  idle_since_ = idle > 0 ? std::optional(idle_since_.value_or(now)) : std::nullopt;
  const std::uint64_t share =
      std::max(std::min(idle, surplus), os::divide_up(surplus * ready_, all_workers_));
  const auto wants = [&](const Job& job) {
    const std::uint64_t held = accounts.held();
    has_room_ = held - before < share && held < tasks_to_hold(job, share) &&
                streams_.out.backlog() + run_.contents.size() < FrameWriter::window &&
                (held == 0 || exports_.has_standing_of(job.abroad->snapshots)) &&
                is_worth_a_trip(job, surplus - (held - before), now);
    return has_room_;
  };
  // A worker here takes a chunk for half a millisecond, unless its items have turned slow.
  const bool are_chunks_stuck = idle_since_ && now - *idle_since_ > sched::lead_for(trip());
  accounts.assign(are_chunks_stuck, wants,
                  [&](const auto& job, ItemRange items, Outbound messages) {
                    send(accounts, job, items, messages);
                  });
  send_run();
  if (accounts.held() == before) return;
  supplied_at_ = now;
  if (probe_ || now - probed_at_ < 8 * trip() || streams_.rest > 0) return;
  probe_ = {streams_.out.written(), now};
  probed_at_ = now;
  streams_.wants_credit = true;
}

void Proxy::send(Assigning& accounts, const std::shared_ptr<Job>& job, ItemRange items,
                 Outbound messages) {
  const Snapshots::Taken& arrays = job->abroad->snapshots;
  const bool continues = job->options.chunk == 0 && run_.items.job == items.job &&
                         run_.items.first + run_.items.count == items.first &&
                         run_.kept == messages.kept && messages.holds.empty() &&
                         messages.attempts == 0;
  if (!continues) send_run();
  const std::uint64_t start = streams_.out.written() + run_.contents.size();
  if (!continues) exports_.refill_standing(arrays);
  if (jobs_.try_emplace(job->id, Known{job}).second) {
    streams_.job_changed_at = os::now();
    MappedBlob holder;
    Outbound function = accounts.function_of(*job, holder);
    Bytes contents;
    contents.put(RemoteJob{job->options.chunk, job->options.fails_fast ? 1U : 0U,
                           is_prompt(*job) ? 1U : 0U});
    exports_.write(function, function.wire.empty() ? 0 : 1, arrays, contents);
    streams_.out.write(FrameKind::job, job->id, contents.from(0));
  }
  if (!continues) {
    run_.items = {items.job, items.first, 0};
    run_.kept = messages.kept;
    run_.contents.put(items.first, messages.attempts);
    exports_.write(messages.kept, arrays, run_.contents);
  }
  const std::uint64_t before_items = streams_.out.written() + run_.contents.size();
  exports_.write(messages, items.count, arrays, run_.contents);
  run_.items.count += items.count;
  const std::uint64_t end = streams_.out.written() + run_.contents.size();
  pace_of(*job).record_bytes((end - before_items) / (job->options.chunk == 0 ? items.count : 1));
  count_crossing(*job, end - start);
  if (end - start > large_bytes) send_run();  // It can begin while the next is on its way.
}

void Proxy::send_run() {
  if (run_.items.count > 0)
    streams_.out.write(FrameKind::tasks, run_.items.job, run_.contents.from(0));
  run_.items = {};
  run_.contents.truncate(0);
}

void Proxy::end_jobs() {
  for (auto listed = jobs_.begin(); listed != jobs_.end();) {
    Known& known = listed->second;
    if (known.is_ending || !is_over(*known.job)) {
      ++listed;
      continue;
    }
    known.is_ending = known.job->abroad->assigned > 0;
    streams_.out.write(FrameKind::end_job, listed->first, known.is_ending ? "y" : "");
    if (!known.is_ending) listed = jobs_.erase(listed);
  }
}

void Proxy::recall_overdue(const Assigning& accounts) {
  if (is_recalling_ || accounts.held() <= ready_) return;
  double longest = 0;
  for (const auto& [id, known] : jobs_)
    longest = std::max(longest, known.pace.task_seconds().value_or(0));
  const bool is_queue_long = longest * static_cast<double>(accounts.held() - ready_) >
                             2 * trip() * static_cast<double>(ready_);
  if (os::now() - supplied_at_ < (is_queue_long ? trip() : 2 * sched::lead_for(trip()))) return;
  is_recalling_ = true;
  streams_.out.write(FrameKind::recall, accounts.held() - ready_);
}

void Proxy::confirm(const Notice& notice) {
  streams_.note(notice);
  if (!probe_ || notice.number < probe_->first) return;
  if (probe_->second > rested_at_) smooth(trip_there_, os::now() - probe_->second);
  probe_.reset();
}

void Proxy::receive(Assigning& accounts, std::string_view frames) {
  streams_.in.read(frames, [&](const Frame& frame) {
    if (accounts.is_open()) accept(accounts, frame);
  });
}

void Proxy::accept(Assigning& accounts, const Frame& frame) {
  std::string_view bytes = text_of(frame.contents);
  std::vector<RunningLap> running;
  switch (frame.kind) {
    case FrameKind::ready:
      ready_ = frame.id;
      return;
    case FrameKind::blob:
      return buffers_.push_back(frame.contents);
    case FrameKind::laps:
      return accept_laps(accounts, frame.id, bytes);
    case FrameKind::results:
      return accept_results(accounts, frame.id, bytes);
    case FrameKind::returned:
      return accept_returned(accounts, bytes);
    case FrameKind::running:
      while (!bytes.empty()) {
        const auto each = take<RunningLap>(bytes);
        running.push_back({each.job, as_seen_here(each.lap)});
      }
      return accounts.set_running(std::move(running));
    case FrameKind::forgotten:
      accounts.forget(frame.id);
      jobs_.erase(frame.id);
      return;
    default:
      throw Error(std::string(bytes));
  }
}

WorkersLap Proxy::as_seen_here(WorkersLap lap) const {
  lap.worker += first_worker_;
  for (double* time : {&lap.timing.lap.since, &lap.timing.lap.start, &lap.timing.lap.done}) {
    *time -= peer_.clock_offset;
  }
  return lap;
}

void Proxy::accept_laps(Assigning& accounts, std::uint64_t job, std::string_view bytes) {
  double items = 0;
  double seconds = 0;
  while (!bytes.empty()) {
    const WorkersLap each = as_seen_here(take<WorkersLap>(bytes));
    const sched::Lap& lap = each.timing.lap;
    accounts.accept(job, each);
    items += 1 + lap.skipped;
    seconds += lap.done - lap.since;
    oldest_lap_ = std::min(oldest_lap_.value_or(lap.done), lap.done);
  }
  if (const auto known = jobs_.find(job); known != jobs_.end()) {
    const Job& its = *known->second.job;
    pace_of(its).record(items / static_cast<double>(std::max<std::uint64_t>(its.options.chunk, 1)),
                        seconds);
  }
}

void Proxy::accept_results(Assigning& accounts, std::uint64_t job, std::string_view bytes) {
  const std::vector<MappedBlob> buffers = std::exchange(buffers_, {});
  std::uint64_t crossed = bytes.size();
  for (const MappedBlob& buffer : buffers) crossed += buffer.size;
  std::uint64_t count = 0;
  for (; !bytes.empty() && accounts.is_open(); ++count) {
    const auto index = take<std::uint64_t>(bytes);
    const auto outcome = take<Outcome>(bytes);
    const std::string_view from = bytes;
    const std::size_t attachments = MessageReader(bytes).attachment_count();
    accounts.accept(job, {index, outcome, from.substr(0, from.size() - bytes.size()),
                          std::span(buffers).first(attachments)});
  }
  if (const auto done = std::exchange(oldest_lap_, std::nullopt); done && *done > rested_at_) {
    smooth(trip_back_, os::now() - *done);
  }
  if (const auto known = jobs_.find(job); known != jobs_.end() && count > 0) {
    const Job& its = *known->second.job;
    pace_of(its).record_bytes(crossed / count * std::max<std::uint64_t>(its.options.chunk, 1));
    count_crossing(its, crossed);
  }
}

void Proxy::accept_returned(Assigning& accounts, std::string_view bytes) {
  const double now = os::now();
  while (!bytes.empty()) {
    const auto items = take<ItemRange>(bytes);
    if (const auto known = jobs_.find(items.job); known != jobs_.end()) {
      pace_of(*known->second.job).record_stall(now - supplied_at_);
    }
    accounts.take_back(items);
  }
  is_recalling_ = false;
  supplied_at_ = now;
}

}  // namespace shoal::pool
