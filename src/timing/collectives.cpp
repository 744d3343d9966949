#include "timing/collectives.h"

#include <fmt/format.h>
#include <shoal/error.h>

#include <algorithm>
#include <array>

#include "comm/coll/intra/choice.h"
#include "comm/communicator.h"
#include "os/memory.h"

namespace shoal::timing {
namespace {

using comm::Operation;

constexpr std::array operations{Operation::all_reduce, Operation::broadcast, Operation::all_gather,
                                Operation::reduce_scatter, Operation::all_to_all};
constexpr std::array<std::size_t, 5> sizes{8, 1U << 10U, 64U << 10U, 1U << 20U, 16U << 20U};

// A size gets at least these calls. The first ones fault the windows in.
constexpr std::size_t warm_up_calls = 2;
constexpr std::size_t fewest_calls = 3;
constexpr std::size_t most_calls = 20'000;
constexpr os::Seconds enough_for_a_size{0.3};

// One operation at one size. Inputs are small whole numbers, whose sums are exact.
class Trial {
 public:
  Trial(const Group& world, Operation operation, std::size_t bytes)
      : world_(world), operation_(operation), ranks_(comm::index(world.size())) {
    const bool is_in_place =
        operation == Operation::all_reduce || operation == Operation::broadcast;
    part_ = is_in_place ? bytes / sizeof(float) : bytes / sizeof(float) / ranks_;
    in_.resize(is_in_place || operation == Operation::all_gather ? part_ : part_ * ranks_);
    if (!is_in_place) out_.resize(operation == Operation::reduce_scatter ? part_ : part_ * ranks_);
  }

  [[nodiscard]] std::size_t bytes() const {
    return std::max(in_.size(), out_.size()) * sizeof(float);
  }

  [[nodiscard]] std::string_view algorithm() const {
    const comm::Channel& channel = comm::GroupAccess::unwrap(world_)->channel();
    const comm::Algorithm chosen = comm::choose(channel, operation_, in_.size() * sizeof(float));
    const bool falls_back =
        chosen == comm::Algorithm::pulled && !channel.pull_choice().favours_pulling(bytes());
    return name_of(falls_back ? comm::Algorithm::staged : chosen);
  }

  double time_one_call() {
    turn_ = (turn_ + 1) % 16;
    std::ranges::fill(in_, input_of(comm::index(world_.rank())));
    world_.barrier();
    const auto start = os::Clock::now();
    call();
    const os::Seconds time = os::Clock::now() - start;
    world_.barrier();
    check();
    return time.count();
  }

 private:
  [[nodiscard]] float input_of(std::size_t rank) const { return static_cast<float>(rank + turn_); }

  void call() {
    switch (operation_) {
      case Operation::all_reduce:
        return world_.all_reduce(in_);
      case Operation::broadcast:
        return world_.broadcast(in_);
      case Operation::all_gather:
        return world_.all_gather(in_, out_);
      case Operation::reduce_scatter:
        return world_.reduce_scatter(in_, out_);
      case Operation::all_to_all:
        return world_.all_to_all(in_, out_);
      default:
        return world_.barrier();
    }
  }

  void check() const {
    const bool is_sum =
        operation_ == Operation::all_reduce || operation_ == Operation::reduce_scatter;
    const std::size_t sum = (ranks_ * turn_) + (ranks_ * (ranks_ - 1) / 2);
    const std::span<const float> result = out_.empty() ? in_ : out_;
    for (std::size_t rank = 0; rank * part_ < result.size(); ++rank) {
      const float expected = is_sum ? static_cast<float>(sum) : input_of(rank);
      if (std::ranges::count(result.subspan(rank * part_, part_), expected) !=
          static_cast<std::ptrdiff_t>(part_)) {
        throw Error(
            fmt::format("{} of {} bytes gave a wrong result.", name_of(operation_), bytes()));
      }
    }
  }

  const Group& world_;
  Operation operation_;
  std::size_t ranks_;
  std::size_t part_;
  std::size_t turn_ = 0;
  std::vector<float> in_;
  std::vector<float> out_;
};

struct Timed {
  Row row;
  double seconds_per_turn;  ///< With the call's preparation and check. The same on all ranks.
};

Timed time_calls(const Group& world, Trial& trial, Operation operation, os::Seconds duration) {
  const auto start = os::Clock::now();
  const auto spent = [&] {
    return world.all_reduce(os::Seconds(os::Clock::now() - start).count(), Op::max);
  };
  for (std::size_t call = 0; call < warm_up_calls; ++call) trial.time_one_call();
  std::vector<double> times;
  double so_far = 0;
  // Each batch is half as long as those before it, so that asking for the time costs little.
  while (times.empty() || (1.5 * so_far < duration.count() && times.size() < most_calls)) {
    const std::size_t batch = std::max(times.size() / 2, fewest_calls);
    for (std::size_t call = 0; call < batch; ++call) times.push_back(trial.time_one_call());
    so_far = spent();
  }
  world.all_reduce(times, Op::max);
  std::ranges::sort(times);
  return {{name_of(operation), trial.bytes(), times[times.size() / 2], trial.algorithm()},
          so_far / static_cast<double>(warm_up_calls + times.size())};
}

}  // namespace

Report time_collectives(const Group& world, os::Seconds duration) {
  const comm::Channel& channel = comm::GroupAccess::unwrap(world)->channel();
  Report report{world.size(), channel.has_tree(), channel.tuning().threads};
  // Two arrays on each rank may take half of the memory.
  const std::uint64_t most_bytes =
      world.all_reduce(os::available_memory(), Op::min) / 4 / comm::index(world.size());
  const os::Seconds for_an_operation = duration / (operations.size() + 1);
  const os::Seconds for_a_size = std::min(for_an_operation / sizes.size(), enough_for_a_size);

  Trial meeting(world, Operation::barrier, 0);
  report.rows.push_back(time_calls(world, meeting, Operation::barrier, for_a_size).row);
  for (const Operation operation : operations) {
    double next_turn = 0;  // At most, for a byte.
    for (const std::size_t bytes : sizes) {
      const double expected =
          next_turn * static_cast<double>(bytes * (warm_up_calls + fewest_calls));
      if (bytes > most_bytes || expected > for_an_operation.count()) break;
      Trial trial(world, operation, bytes);
      if (trial.bytes() == 0) continue;
      const Timed timed = time_calls(world, trial, operation, for_a_size);
      report.rows.push_back(timed.row);
      next_turn = timed.seconds_per_turn / static_cast<double>(bytes);
    }
  }
  return report;
}

}  // namespace shoal::timing
