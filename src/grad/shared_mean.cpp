#include "grad/shared_mean.h"

#include "comm/subgroups.h"
#include "os/self.h"

namespace shoal::grad {

std::shared_ptr<comm::Communicator> node_of(comm::Communicator& group) {
  return comm::split(group, group.rank_map().node(), 0);
}

SharedMean::SharedMean(std::shared_ptr<comm::Communicator> group, std::span<const Parameter> params,
                       const GradOptions& options, SumSizes sizes)
    : group_(std::move(group)),
      sum_(node_of(*group_), Layout(check_parameters(params, options)), comm::index(group_->size()),
           sizes),
      id_(comm::GroupAccess::wrap(group_).broadcast(os::random_bits())) {
  const comm::RankMap& ranks = group_->rank_map();
  if (ranks.node_count() == 1) return;
  const auto leaders =
      comm::split(*group_, ranks.local_rank() == 0 ? std::optional(0) : std::nullopt, 0);
  if (!leaders) return;
  between_nodes_ = Engine::create(*leaders, params, options, {sum_.sums(), sum_.sums()->data()});
  sum_.on_summed([engine = between_nodes_](std::size_t index) { engine->ready(index); });
}

void SharedMean::post(std::size_t index, const std::byte* gradient) {
  const auto start = os::Clock::now();
  const os::WaitMeter waits;
  sum_.post(index, gradient);
  current_.waiting += waits.total();
  current_.communication += os::Clock::now() - start - waits.total();
}

void SharedMean::meet(int kind) {
  group_->run({.operation = comm::Operation::backward, .root = kind, .count = id_},
              [](comm::Collectives& all) { all.barrier(); });
}

void SharedMean::end_step(int kind) {
  const auto start = os::Clock::now();
  sum_.help();
  meet(kind);
  sum_.end_step();
  if (between_nodes_) between_nodes_->end_step();
  // On the whole group, so that a rank which waits for its leader hears of any node's failure.
  if (group_->rank_map().node_count() > 1) meet(kind);
  current_.waiting += os::Clock::now() - start;
  current_.steps = last_.steps + 1;
  last_ = std::exchange(current_, {});
}

GradStats SharedMean::stats() const {
  GradStats stats = between_nodes_ ? between_nodes_->stats() : GradStats{.settled = true};
  stats.steps = last_.steps;
  stats.communication += last_.communication;
  stats.waiting = last_.waiting;
  return stats;
}

}  // namespace shoal::grad
