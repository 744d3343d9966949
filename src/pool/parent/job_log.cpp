#include "pool/parent/job_log.h"

#include <utility>

#include "os/clock.h"
#include "os/usage.h"
#include "trace/recorder.h"

namespace shoal::pool {

std::optional<Timing> time_running(const Slot& slot, std::uint64_t index) {
  constexpr double brief = 1e-3;
  const double now = os::now();
  const double start = slot.lap_start.load(std::memory_order_relaxed);
  const int pid = slot.pid.load(std::memory_order_relaxed);
  const auto cpu = now - start >= brief && pid != 0 ? os::cpu_seconds(pid) : std::nullopt;
  if (!cpu) return std::nullopt;
  const sched::CpuUse use{.watched = now - slot.cpu_read_at.load(std::memory_order_relaxed),
                          .used = std::max(*cpu - slot.cpu.load(std::memory_order_relaxed), 0.0)};
  return Timing{{.index = index,
                 .since = start,
                 .start = start,
                 .busy = now - start,
                 .done = now,
                 .cpu = use},
                pid};
}

void JobLog::open(std::string name, bool is_map,
                  std::shared_ptr<const std::vector<sched::Node>> nodes, std::uint64_t chunk) {
  name_ = std::move(name);
  nodes_ = nodes.get();
  if (!is_map) return;
  log_ = std::make_shared<sched::RunLog>(
      name_, std::move(nodes), chunk != 0 ? std::optional(chunk) : std::nullopt, os::now());
  traffic_ = log_->traffic();
}

void JobLog::add(const WorkersLap& each) {
  const sched::Lap& lap = each.timing.lap;
  if (log_) log_->add(static_cast<std::size_t>(each.worker), lap);
  if (!trace::is_on()) return;
  const trace::Event chunk = chunk_after(each);
  if (const auto before = open_chunks_.extract(each.worker); before && lap.opens_chunk) {
    trace::record(before.mapped());
  }
  if (lap.closes_chunk) return trace::record(chunk);
  open_chunks_.emplace(each.worker, chunk);
}

void JobLog::trace_unfinished(const WorkersLap& each) const {
  trace::record_unfinished(chunk_after(each));
}

trace::Event JobLog::chunk_after(const WorkersLap& each) const {
  const sched::Lap& lap = each.timing.lap;
  const auto open = open_chunks_.find(each.worker);
  trace::Event chunk;
  if (open != open_chunks_.end() && !lap.opens_chunk && open->second.owner == each.timing.pid) {
    chunk = open->second;
  } else {
    const std::size_t node = sched::node_of(*nodes_, static_cast<std::size_t>(each.worker));
    chunk = {.kind = trace::Kind::chunk,
             .node = static_cast<std::uint16_t>(node),
             .owner = static_cast<std::int32_t>(each.timing.pid),
             .start = lap.since,
             .numbers = {static_cast<std::uint64_t>(each.worker), lap.index - lap.skipped, 0},
             .name = std::string_view(name_),
             .group = std::string_view((*nodes_)[node].name)};
  }
  chunk.end = lap.done;
  chunk.part += lap.busy + lap.skipped_busy();
  chunk.numbers[2] += 1 + lap.skipped;
  return chunk;
}

void JobLog::publish_bytes() const {
  traffic_->bytes_sent.store(bytes_sent_, std::memory_order_relaxed);
  traffic_->bytes_received.store(bytes_received_, std::memory_order_relaxed);
}

std::shared_ptr<const sched::RunLog> JobLog::so_far(std::span<const WorkersLap> running) const {
  const auto copy = std::make_shared<sched::RunLog>(*log_);
  for (const auto& [worker, timing] : running)
    copy->add(static_cast<std::size_t>(worker), timing.lap);
  copy->interrupt(os::now());
  publish_bytes();
  return copy;
}

std::shared_ptr<const sched::RunLog> JobLog::close(std::optional<std::uint64_t> items) {
  for (const auto& [worker, chunk] : std::exchange(open_chunks_, {})) trace::record(chunk);
  if (log_) {
    log_->finish(items, os::now());
    publish_bytes();
  }
  return std::exchange(log_, nullptr);
}

}  // namespace shoal::pool
