#include "sched/model/lane_builder.h"

#include <algorithm>

namespace shoal::sched {

Sketch::Sketch(const Costs& costs, std::uint64_t workers, Toll toll, double extent)
    : costs_(costs),
      toll_(toll),
      lanes_(workers, Lane(workers)),
      resolution_(extent / static_cast<double>(2 * lanes_.front().detail())) {}

void Sketch::add(const Stint& stint) {
  const double busy = costs_.sum(stint.first, stint.first + stint.items);
  const double overhead = toll_.of_chunk(stint.items);
  const double each = busy + overhead;
  const auto repeats = static_cast<double>(stint.repeats);
  const auto step =
      static_cast<std::uint64_t>(each * repeats <= resolution_ ? repeats : resolution_ / each);
  for (std::uint64_t done = 0; done < stint.repeats;) {
    const double start = stint.start + (each * static_cast<double>(done));
    const std::uint64_t chunks = std::min(step, stint.repeats - done);
    const auto times = static_cast<double>(chunks);
    if (chunks == 0) {
      add_chunk(stint, start);
    } else {
      lanes_[stint.worker].add({start, start + (each * times), busy * times, overhead * times,
                                chunks * stint.items, chunks});
    }
    done += std::max<std::uint64_t>(chunks, 1);
  }
}

Span Sketch::piece(std::uint64_t first, std::uint64_t items, double start) const {
  const double busy = costs_.sum(first, first + items);
  const double overhead = toll_.per_item * static_cast<double>(items);
  return {start, start + overhead + busy, busy, overhead, items, 0};
}

void Sketch::add_chunk(const Stint& stint, double start) {
  Lane& lane = lanes_[stint.worker];
  std::uint64_t opens = 1;
  if (toll_.per_chunk > 0) {
    lane.add({start, start + toll_.per_chunk, 0, toll_.per_chunk, 0, std::exchange(opens, 0)});
    start += toll_.per_chunk;
  }
  const std::uint64_t end = stint.first + stint.items;
  std::uint64_t items = 1;
  for (std::uint64_t first = stint.first; first < end; first += items) {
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
