#include "pool/parent/job_log.h"

#include <utility>

#include "os/clock.h"
#include "trace/recorder.h"

namespace shoal::pool {

void JobLog::open(std::string name, bool is_map, int workers, std::uint64_t chunk) {
  name_ = std::move(name);
  if (!is_map) return;
  log_ = std::make_shared<sched::RunLog>(
      name_, workers, chunk != 0 ? std::optional(chunk) : std::nullopt, os::now());
}

void JobLog::add(int worker, const Timing& timing) {
  if (log_) log_->add(static_cast<std::size_t>(worker), timing.lap);
  if (trace::is_on()) add_to_trace(worker, timing);
}

void JobLog::add_to_trace(int worker, const Timing& timing) {
  const sched::Lap& lap = timing.lap;
  const auto [place, is_new] = open_chunks_.try_emplace(worker);
  trace::Event& chunk = place->second;
  if (is_new || lap.opens_chunk) {
    if (!is_new) trace::record(chunk);
    chunk = {.kind = trace::Kind::chunk,
             .owner = static_cast<std::int32_t>(timing.pid),
             .start = lap.since,
             .numbers = {static_cast<std::uint64_t>(worker), lap.index - lap.skipped, 0},
             .name = std::string_view(name_)};
  }
  chunk.end = lap.done;
  chunk.part += lap.busy + lap.skipped_busy();
  chunk.numbers[2] += 1 + lap.skipped;
  if (lap.closes_chunk) trace::record(open_chunks_.extract(place).mapped());
}

std::shared_ptr<const sched::RunLog> JobLog::close(std::uint64_t items) {
  for (const auto& [worker, chunk] : std::exchange(open_chunks_, {})) trace::record(chunk);
  if (log_) log_->finish(items, os::now());
  return std::exchange(log_, nullptr);
}

}  // namespace shoal::pool
