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

/// Finds the plan with the shortest steps. Plans take turns, so that a drift in the machine's speed
/// hits them alike, and after each heat the slower half drops out.
///
/// It reads no clock: ranks that record the same times choose the same plans.
class Tuner {
 public:
  /// With `bucket_bytes`, there is nothing to find.
  Tuner(std::size_t total_bytes, std::optional<std::size_t> bucket_bytes);

  [[nodiscard]] bool settled() const { return entrants_.size() == 1; }

  /// The plan for another step. The times of earlier ones may still be missing.
  Plan next();

  void record(Plan plan, double seconds);

 private:
  struct Entrant {
    Plan plan;
    std::vector<double> seconds{};
  };

  std::vector<Entrant> entrants_;
  std::size_t turn_ = 0;
  std::size_t samples_wanted_;
};

}  // namespace shoal::grad
