#pragma once

#include <shoal/grad_sync.h>

#include <memory>
#include <span>

#include "grad/engine.h"
#include "grad/node_sum.h"

namespace shoal::grad {

/// Collective. The ranks of `group` that share this one's node.
std::shared_ptr<comm::Communicator> node_of(comm::Communicator& group);

/// The mean of all ranks' gradients, stored once per node.
///
/// Each node adds up its own. Its leader passes each sum to an Engine among the leaders, so a
/// gradient leaves a node once, and does so while backward goes on.
class SharedMean {
 public:
  /// Collective on `group`. `options` are for the Engine.
  SharedMean(std::shared_ptr<comm::Communicator> group, std::span<const Parameter> params,
             const GradOptions& options, SumSizes sizes = {});

  [[nodiscard]] const NodeSum& node_sum() const { return sum_; }

  /// As for NodeSum.
  void announce() { sum_.announce(); }
  void post(std::size_t index, const std::byte* gradient);

  /// After the last post: returns once the means are there. It is one of the calls of the group, as
  /// with Engine::meet().
  void end_step(int kind);

  [[nodiscard]] GradStats stats() const;

 private:
  void meet(int kind);

  std::shared_ptr<comm::Communicator> group_;
  NodeSum sum_;
  std::shared_ptr<Engine> between_nodes_;
  std::uint64_t id_;
  GradStats current_;
  GradStats last_;
};

}  // namespace shoal::grad
