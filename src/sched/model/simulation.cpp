#include "sched/model/simulation.h"

#include <algorithm>
#include <queue>
#include <utility>
#include <vector>

#include "sched/chunks.h"

namespace shoal::sched {
namespace {

class Simulation {
 public:
  Simulation(const Costs& costs, std::uint64_t workers, std::optional<std::uint64_t> size,
             ChunkOverhead chunk_overhead, const std::function<void(const ChunkRun&)>& visit)
      : costs_(costs),
        size_(size),
        chunk_overhead_(chunk_overhead),
        visit_(visit),
        workers_(workers) {
    for (std::uint64_t number = 0; number < workers; ++number) {
      workers_[number].chunk.worker = number;
      expect(workers_[number]);
    }
  }

  Totals run() {
    while (!ends_.empty()) {
      std::ranges::pop_heap(ends_, is_later);
      const End end = ends_.back();
      ends_.pop_back();
      Worker& worker = workers_[end.worker];
      if (end.turn != worker.turn) continue;  // A thief has shortened that chunk.
      finish(worker, end.time);
      if (head_ < costs_.count()) {
        take(worker, end.time);
      } else if (!size_) {
        steal(worker, end.time);
      }
    }
    return totals_;
  }

 private:
  struct Worker {
    ChunkRun chunk;
    double duration = 0;
    AdaptiveChunks sizes;
    std::uint64_t turn = 0;
  };

  /// Of workers that are free at once, the one that has waited longest for a chunk goes first.
  struct End {
    double time;
    std::uint64_t turn;
    std::uint64_t worker;
  };

  /// Of chunks with as much left, a thief takes the first worker's.
  struct Offer {
    std::uint64_t left;
    Worker* victim;

    bool operator<(const Offer& other) const {
      return left != other.left ? left < other.left : victim > other.victim;
    }
  };

  static bool is_later(const End& a, const End& b) {
    return a.time != b.time ? a.time > b.time : a.turn > b.turn;
  }

  [[nodiscard]] double time_for(std::uint64_t first, std::uint64_t items) const {
    return chunk_overhead_.of_chunk(items) + costs_.sum(first, first + items);
  }

  void expect(Worker& worker) {
    worker.turn = ++turns_;
    ends_.push_back({worker.chunk.start + worker.duration, worker.turn, worker.chunk.worker});
    std::ranges::push_heap(ends_, is_later);
  }

  void assign(Worker& worker, std::uint64_t first, std::uint64_t items, double start) {
    worker.chunk = {.worker = worker.chunk.worker, .first = first, .items = items, .start = start};
    worker.duration = time_for(first, items);
    expect(worker);
  }

  void report(const ChunkRun& run) {
    totals_.chunk_count += run.repeats;
    if (visit_) visit_(run);
  }

  void finish(Worker& worker, double now) {
    ChunkRun& chunk = worker.chunk;
    if (chunk.items == 0) return;
    report(chunk);
    totals_.makespan = now;
    if (chunk.first + chunk.items == costs_.count()) totals_.last_chunk = chunk.items;
    if (!size_) worker.sizes.record(chunk.items, worker.duration);
    chunk.items = 0;
  }

  void take(Worker& worker, double now) {
    const std::uint64_t waiting = costs_.count() - head_;
    const std::uint64_t items =
        size_ ? std::min(*size_, waiting) : worker.sizes.next(waiting, workers_.size());
    assign(worker, head_, items, now);
    head_ += items;
    if (++takes_ % workers_.size() == 0) skip_rounds(items);
  }

  // Whether the worker will go on with chunks of `items` that cost as much as the next item does.
  [[nodiscard]] bool is_steady(const Worker& worker, std::uint64_t items) const {
    if (worker.chunk.items != items || costs_.end_of_equal(worker.chunk.first) <= head_) {
      return false;
    }
    if (size_) return true;
    AdaptiveChunks after = worker.sizes;
    after.record(items, worker.duration);
    return after == worker.sizes && after.next(costs_.count(), 1) == items;
  }

  // While all workers are steady, they take turns in the same order. The last rounds of a stretch
  // are left, since adaptive chunks shrink there.
  void skip_rounds(std::uint64_t items) {
    constexpr std::uint64_t rounds_left = 3;
    if (head_ == costs_.count()) return;
    const std::uint64_t possible = (costs_.end_of_equal(head_) - head_) / items / workers_.size();
    if (possible <= rounds_left ||
        !std::ranges::all_of(workers_, [&](auto& each) { return is_steady(each, items); })) {
      return;
    }
    const std::uint64_t rounds = possible - rounds_left;
    std::ranges::sort(ends_, [](const End& a, const End& b) { return a.turn < b.turn; });
    head_ += (rounds - 1) * items * workers_.size();
    for (const End& end : std::exchange(ends_, {})) {
      Worker& worker = workers_[end.worker];
      worker.chunk.repeats = rounds;
      report(worker.chunk);
      assign(worker, head_, items,
             worker.chunk.start + (worker.duration * static_cast<double>(rounds)));
      head_ += items;
    }
  }

  [[nodiscard]] std::uint64_t unstarted(const ChunkRun& chunk, double now) const {
    std::uint64_t started = std::min<std::uint64_t>(chunk.items, 1);
    for (std::uint64_t most = chunk.items; started < most;) {
      const std::uint64_t middle = started + ((most - started) / 2);
      if (chunk.start + time_for(chunk.first, middle) <= now) {
        started = middle + 1;
      } else {
        most = middle;
      }
    }
    return chunk.items - started;
  }

  void offer(Worker& worker, double now) {
    if (const std::uint64_t left = unstarted(worker.chunk, now)) offers_.push({left, &worker});
  }

  // An offer only ever overstates what is left, so the first that is still true is the fullest.
  void steal(Worker& thief, double now) {
    if (!std::exchange(has_offers_, true)) {
      for (Worker& worker : workers_) offer(worker, now);
    }
    while (!offers_.empty()) {
      const auto [left, victim] = offers_.top();
      offers_.pop();
      const ChunkRun chunk = victim->chunk;
      const bool is_fullest = unstarted(chunk, now) == left;
      if (is_fullest) {
        const std::uint64_t kept = chunk.items - stolen_share(left);
        assign(*victim, chunk.first, kept, chunk.start);
        assign(thief, chunk.first + kept, chunk.items - kept, now);
        offer(thief, now);
      }
      offer(*victim, now);
      if (is_fullest) return;
    }
  }

  const Costs& costs_;
  std::optional<std::uint64_t> size_;
  ChunkOverhead chunk_overhead_;
  const std::function<void(const ChunkRun&)>& visit_;

  std::vector<Worker> workers_;
  std::vector<End> ends_;  ///< A heap.
  std::priority_queue<Offer> offers_;
  bool has_offers_ = false;
  std::uint64_t head_ = 0;
  std::uint64_t turns_ = 0;
  std::uint64_t takes_ = 0;
  Totals totals_;
};

}  // namespace

Totals simulate(const Costs& costs, std::uint64_t workers, std::optional<std::uint64_t> size,
                ChunkOverhead chunk_overhead, const std::function<void(const ChunkRun&)>& visit) {
  return Simulation(costs, workers, size, chunk_overhead, visit).run();
}

Totals even_totals(std::uint64_t items, std::uint64_t workers, std::uint64_t size) {
  if (items == 0) return {};
  const std::uint64_t before_last = (items - 1) / size;
  const std::uint64_t last = items - (before_last * size);
  const std::uint64_t last_round = before_last % workers == 0 ? last : size;
  const std::uint64_t makespan = (before_last / workers * size) + last_round;
  return {before_last + 1, last, static_cast<double>(makespan)};
}

}  // namespace shoal::sched
