#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace shoal::sched {

/// A stretch of one worker's time. What is neither busy nor overhead is idle.
struct Span {
  double start = 0;
  double end = 0;
  double busy = 0;
  double overhead = 0;
  std::uint64_t items = 0;
  std::uint64_t chunks = 0;  ///< That begin in it.
};

/// Of a whole job.
struct Totals {
  std::uint64_t chunk_count = 0;
  std::uint64_t last_chunk = 0;  ///< The size of the one with the last item.
  double makespan = 0;
};

/// Joins neighbours for as long as they last at most `resolution` together.
std::vector<Span> coarsen(std::span<const Span> spans, double resolution);

/// One worker's spans, in bounded memory: the longer it grows, the more its short spans are joined.
class Lane {
 public:
  /// The lanes of all `workers` share a budget.
  explicit Lane(std::size_t workers);

  /// It must not start before the last one ends.
  void add(const Span& span);

  [[nodiscard]] std::span<const Span> spans() const { return spans_; }
  /// Into how many parts it can always tell its time.
  [[nodiscard]] std::size_t detail() const { return capacity_ / 4; }
  /// All spans as one.
  [[nodiscard]] Span whole() const;

 private:
  std::size_t capacity_;
  double resolution_ = 0;
  std::vector<Span> spans_;
};

}  // namespace shoal::sched
