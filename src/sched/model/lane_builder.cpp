#include "sched/model/lane_builder.h"

#include <algorithm>

namespace shoal::sched {

LaneBuilder::LaneBuilder(const Costs& costs, std::uint64_t workers, ChunkOverhead chunk_overhead,
                         double extent)
    : costs_(costs),
      chunk_overhead_(chunk_overhead),
      lanes_(workers, Lane(workers)),
      resolution_(extent / static_cast<double>(2 * lanes_.front().detail())) {}

void LaneBuilder::add(const ChunkRun& run) {
  const double busy = costs_.sum(run.first, run.first + run.items);
  const double overhead = chunk_overhead_.of_chunk(run.items);
  const double each = busy + overhead;
  const auto repeats = static_cast<double>(run.repeats);
  const auto step =
      static_cast<std::uint64_t>(each * repeats <= resolution_ ? repeats : resolution_ / each);
  for (std::uint64_t done = 0; done < run.repeats;) {
    const double start = run.start + (each * static_cast<double>(done));
    const std::uint64_t chunks = std::min(step, run.repeats - done);
    const auto times = static_cast<double>(chunks);
    if (chunks == 0) {
      add_chunk(run, start);
    } else {
      lanes_[run.worker].add({start, start + (each * times), busy * times, overhead * times,
                              chunks * run.items, chunks});
    }
    done += std::max<std::uint64_t>(chunks, 1);
  }
}

Span LaneBuilder::piece(std::uint64_t first, std::uint64_t items, double start) const {
  const double busy = costs_.sum(first, first + items);
  const double overhead = chunk_overhead_.per_item * static_cast<double>(items);
  return {start, start + overhead + busy, busy, overhead, items, 0};
}

void LaneBuilder::add_chunk(const ChunkRun& run, double start) {
  Lane& lane = lanes_[run.worker];
  std::uint64_t opens = 1;
  if (chunk_overhead_.per_chunk > 0) {
    lane.add({start, start + chunk_overhead_.per_chunk, 0, chunk_overhead_.per_chunk, 0,
              std::exchange(opens, 0)});
    start += chunk_overhead_.per_chunk;
  }
  const std::uint64_t end = run.first + run.items;
  std::uint64_t items = 1;
  for (std::uint64_t first = run.first; first < end; first += items) {
    items = std::min(items * 2, end - first);
    Span span = piece(first, items, start);
    while (items > 1 && span.busy + span.overhead > resolution_) {
      span = piece(first, items /= 2, start);
    }
    span.chunks = std::exchange(opens, 0);
    lane.add(span);
    start = span.end;
  }
}

}  // namespace shoal::sched
