#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace shoal::sched {

/// Counts up to here are exact as doubles.
inline constexpr std::uint64_t most_items = 1'000'000'000'000'000;

struct ItemCost {
  std::uint64_t index;
  double cost;
};

/// What each item of a job costs, in seconds. Equal neighbours share one entry.
class Costs {
 public:
  /// Throws std::invalid_argument for a cost that is negative or not finite, or too many items.
  void append(std::uint64_t count, double each);

  [[nodiscard]] std::uint64_t count() const { return count_; }
  [[nodiscard]] double total() const { return sum(0, count_); }
  [[nodiscard]] double sum(std::uint64_t begin, std::uint64_t end) const;
  /// The first item after `index` that has another cost, or else count().
  [[nodiscard]] std::uint64_t end_of_equal(std::uint64_t index) const { return find(index)->end; }

  /// The standard deviation over the mean. Zero if nothing costs anything.
  [[nodiscard]] double variation() const;
  /// The dearest first, and of equal ones the earliest.
  [[nodiscard]] std::vector<ItemCost> slowest(std::size_t at_most) const;

 private:
  struct Stretch {
    std::uint64_t begin;
    std::uint64_t end;
    double each;
    double before;  ///< The sum of all earlier stretches.
  };

  [[nodiscard]] const Stretch* find(std::uint64_t index) const;

  std::vector<Stretch> stretches_;
  std::uint64_t count_ = 0;
};

}  // namespace shoal::sched
