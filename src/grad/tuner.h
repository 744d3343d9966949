#pragma once

#include <cstddef>
#include <optional>
#include <vector>

namespace shoal::grad {

/// How a step is run.
struct Plan {
  std::size_t bucket_bytes = 0;
  bool background = true;

  bool operator==(const Plan&) const = default;
};

/// In seconds.
struct Timing {
  double step = 0;     ///< From the first gradient to the end.
  double waiting = 0;  ///< The part of that in which the caller was blocked.
};

/// Finds the plan with the shortest steps. Plans take turns, and each step is compared with its
/// neighbours, so that a drift in the machine's speed cancels. After each heat the slower half of
/// the plans drops out.
///
/// It reads no clock: ranks that record the same times choose the same plans.
class Tuner {
 public:
  /// With `bucket_bytes`, there is nothing to find.
  Tuner(std::size_t total_bytes, std::optional<std::size_t> bucket_bytes);

  [[nodiscard]] bool settled() const { return entrants_.size() == 1; }

  /// The plan for another step. The times of earlier ones may still be missing.
  Plan next();

  void record(Plan plan, Timing timing);

 private:
  struct Entrant {
    Plan plan;
    std::vector<Timing> timings{};
    double score = 0;
  };

  void end_heat();

  std::vector<Entrant> entrants_;
  std::size_t turn_ = 0;
  std::size_t laps_;
};

}  // namespace shoal::grad
