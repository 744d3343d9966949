#pragma once

#include <shoal/export.h>
#include <shoal/group.h>
#include <shoal/setup.h>
#include <shoal/types.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <ranges>
#include <span>
#include <vector>

namespace shoal {

namespace grad {
class Engine;
}

/// Which of the gradients that are ready go first.
enum class GradOrder : std::uint8_t {
  forward,   ///< Those of the earliest layers, which the next forward pass needs first.
  backward,  ///< Those of the last layers.
};

struct GradOptions {
  /// Small gradients are fused up to this size, and large ones sliced to it. Without one, the first
  /// steps are timed to choose it, and to choose whether buckets travel in the background.
  std::optional<std::size_t> bucket_bytes{};
  GradOrder order = GradOrder::forward;
};

/// The last step that has ended. Before there is one, the plan for the first. For diagnosis: how
/// gradients are bucketed and sliced may change between releases.
struct GradStats {
  std::uint64_t steps = 0;  ///< How many have ended.
  std::size_t bucket_bytes = 0;
  bool background = true;  ///< Whether a full bucket started at once, or at the next wait.
  bool settled = false;    ///< Whether these two are final.
  std::vector<std::vector<std::size_t>> buckets{};  ///< The gradients of each.
  std::vector<std::size_t> order{};                 ///< The bucket of each slice, as they went.
  std::chrono::duration<double> communication{};    ///< Spent reducing slices.
  std::chrono::duration<double> hidden{};           ///< The part of that outside this rank's waits.
  std::chrono::duration<double> waiting{};          ///< Spent in waits, also for slower ranks.
};

/// Averages gradients over the ranks of a group, while the backward pass goes on.
///
/// In each step a rank writes every grad(i) and marks it with ready(i), in any order, and ends the
/// step with wait(). The means are bit-identical on all ranks, whatever the options and the timing.
/// One thread uses it at a time. It has a channel of its own, so other calls on the group may come
/// in between. Destroying it in the middle of a step makes the other ranks throw PeerError.
class SHOAL_API GradSync {
 public:
  /// Collective. `params` are in forward order, and give only the gradients' sizes and types, which
  /// must be floating or complex. Throws MismatchError if they or the options differ between ranks.
  explicit GradSync(const std::vector<ConstBuffer>& params, const Group& group = world(),
                    const GradOptions& options = {});

  template <std::ranges::forward_range R>
    requires ElementRange<std::ranges::range_value_t<R>>
  explicit GradSync(const R& params, const Group& group = world(), const GradOptions& options = {})
      : GradSync(std::vector<ConstBuffer>(std::ranges::begin(params), std::ranges::end(params)),
                 group, options) {}

  /// The number of gradients.
  [[nodiscard]] std::size_t size() const noexcept;

  /// Where gradient `index` is written, and its mean read. It starts as zeros. Leave it alone from
  /// ready() until a wait for it returns.
  template <Element T>
  [[nodiscard]] std::span<T> grad(std::size_t index) const {
    const Buffer buffer = grad(index, dtype_of<T>());
    return {static_cast<T*>(buffer.data), buffer.count};
  }

  /// Says that the gradient is written. Throws std::invalid_argument the second time in a step.
  void ready(std::size_t index) const;

  /// Returns once the gradient holds the mean. Throws std::invalid_argument if it is not marked.
  void wait(std::size_t index) const;

  /// Waits for all gradients, and ends the step.
  void wait() const;

  [[nodiscard]] GradStats stats() const;

 private:
  [[nodiscard]] Buffer grad(std::size_t index, DType dtype) const;

  std::shared_ptr<grad::Engine> engine_;
};

}  // namespace shoal
