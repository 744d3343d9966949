#include "grad/shared_mean.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>
#include <thread>

#include "support/ranks.h"
#include "support/serial.h"

namespace shoal::test {
namespace {

ON_EVERY_SPREAD(SharedMeans);

constexpr grad::SumSizes tiny_sums{.tile = 256, .lead = 1024};

const std::byte* mean_of(const grad::SharedMean& mean, std::size_t index) {
  const grad::NodeSum& sum = mean.node_sum();
  return sum.sums()->data() + sum.layout().gradients[index].place.offset;
}

// Multiples of 12 below 128, whose means over 1 to 4 ranks are exact in every floating type.
float element(std::uint64_t step, std::size_t index, std::size_t at, int rank) {
  const bool is_unused = (step + index + comm::index(rank)) % 5 == 0 || index == 3;
  return is_unused
             ? 0.F
             : 12.F * static_cast<float>(1 + ((step + index + at + (3 * comm::index(rank))) % 9));
}

Bytes to_bytes(DType dtype, const std::vector<float>& values) {
  Bytes bytes(values.size() * kernels::size_of(dtype));
  for (std::size_t at = 0; at < values.size(); ++at) {
    const std::uint16_t narrowed = narrow(DType::bfloat16, values[at]);
    const void* const from =
        dtype == DType::float32 ? static_cast<const void*>(&values[at]) : &narrowed;
    std::memcpy(&bytes[at * kernels::size_of(dtype)], from, kernels::size_of(dtype));
  }
  return bytes;
}

// The mean over the ranks from `first` up to `end`.
std::vector<float> values_of(std::uint64_t step, std::size_t index, std::size_t count, int first,
                             int end) {
  std::vector<float> values(count);
  for (std::size_t at = 0; at < count; ++at) {
    for (int rank = first; rank < end; ++rank) values[at] += element(step, index, at, rank);
    values[at] /= static_cast<float>(end - first);
  }
  return values;
}

void post_in_own_way(grad::SharedMean& mean, const std::vector<grad::Parameter>& params,
                     std::uint64_t step, int rank) {
  std::mt19937_64 own((step << 8U) + comm::index(rank));
  std::vector<std::size_t> indices(params.size());
  std::iota(indices.rbegin(), indices.rend(), 0);
  if (step % 2 == 1) std::ranges::shuffle(indices, own);
  for (const std::size_t index : indices) {
    if (own() % 16 == 0) std::this_thread::sleep_for(std::chrono::microseconds(300));
    const auto values = values_of(step, index, params[index].shape[0], rank, rank + 1);
    const Bytes bytes = to_bytes(params[index].dtype, values);
    mean.post(index, values.empty() || values[0] == 0 ? nullptr : bytes.data());
  }
}

TEST_P(SharedMeans, AreRightInAnyOrderAndWithUnusedGradients) {
  const std::array<std::uint64_t, 5> counts{3, 1000, 0, 64, 333};
  std::vector<grad::Parameter> params;
  for (std::size_t index = 0; index < 21; ++index) {
    params.push_back({index % 3 == 0 ? DType::bfloat16 : DType::float32, {counts.at(index % 5)}});
  }
  for (const int ranks : {1, 3, 4}) {
    run_ranks({.ranks = ranks}, [&](const Group& group) {
      grad::SharedMean mean(comm::GroupAccess::unwrap(group), params, {}, tiny_sums);
      for (std::uint64_t step = 0; step < 8; ++step) {
        post_in_own_way(mean, params, step, group.rank());
        mean.end_step(0);
        for (std::size_t index = 0; index < params.size(); ++index) {
          const Bytes expected = to_bytes(params[index].dtype,
                                          values_of(step, index, params[index].shape[0], 0, ranks));
          EXPECT_TRUE(std::equal(expected.begin(), expected.end(), mean_of(mean, index)))
              << "gradient " << index << " in step " << step;
        }
      }
    });
  }
}

TEST(SharedMean, AddsInRankOrderWhoeverComesLast) {
  const std::vector<grad::Parameter> params{{DType::float32, {5000}}};
  run_ranks({.ranks = 4}, [&](const Group& group) {
    grad::SharedMean mean(comm::GroupAccess::unwrap(group), params, {}, tiny_sums);
    std::vector<Bytes> inputs;
    for (std::uint64_t rank = 0; rank < 4; ++rank) {
      inputs.push_back(random_elements(DType::float32, 5000, rank));
    }
    const Bytes expected = serial_reduce(DType::float32, Op::avg, inputs);
    for (int last = 0; last < group.size(); ++last) {
      if (group.rank() == last) std::this_thread::sleep_for(std::chrono::milliseconds(2));
      mean.post(0, inputs[comm::index(group.rank())].data());
      mean.end_step(0);
      EXPECT_TRUE(std::equal(expected.begin(), expected.end(), mean_of(mean, 0)));
    }
  });
}

const std::vector<grad::Parameter>& one_large_gradient() {
  static const std::vector<grad::Parameter> params{{DType::float32, {1 << 15}}};
  return params;
}

TEST(SharedMean, RanksWaitForALateOneRatherThanStageAll) {
  const std::vector<float> ones(1 << 15, 1);
  const Shared<int> have_posted;
  run_ranks({.ranks = 3}, [&](const Group& group) {
    grad::SharedMean mean(comm::GroupAccess::unwrap(group), one_large_gradient(), {}, tiny_sums);
    if (group.rank() == 1) {
      std::this_thread::sleep_for(std::chrono::milliseconds(400));
      EXPECT_EQ(have_posted->load(), 0);
    }
    mean.post(0, reinterpret_cast<const std::byte*>(ones.data()));
    have_posted->fetch_add(1);
    mean.end_step(0);
  });
}

TEST(SharedMean, APeerThatWaitsForTheRankAheadCausesNoDeadlock) {
  const std::vector<float> ones(1 << 15, 1);
  run_ranks({.ranks = 2}, [&](const Group& group) {
    grad::SharedMean mean(comm::GroupAccess::unwrap(group), one_large_gradient(), {}, tiny_sums);
    mean.announce();
    if (group.rank() == 1) group.barrier();
    mean.post(0, reinterpret_cast<const std::byte*>(ones.data()));
    if (group.rank() == 0) group.barrier();
    mean.end_step(0);
    EXPECT_EQ(std::memcmp(mean_of(mean, 0), ones.data(), sizeof(float) * ones.size()), 0);
  });
}

}  // namespace
}  // namespace shoal::test
