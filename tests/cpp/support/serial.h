#pragma once

#include <shoal/types.h>

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "comm/core/rank_map.h"

// Inputs from a seed, and what a plain serial loop makes of them.
namespace shoal::test {

using Bytes = std::vector<std::byte>;

/// Integers take any value. Floats are finite, and their sums depend on the order.
Bytes random_elements(DType dtype, std::size_t count, std::uint64_t seed);

/// In rank order within each node, and then in node order.
Bytes serial_reduce(DType dtype, Op op, const std::vector<Bytes>& inputs,
                    const comm::RankMap& rank_map);

/// On one node.
Bytes serial_reduce(DType dtype, Op op, const std::vector<Bytes>& inputs);

/// Every dtype with every reduction that it has.
std::vector<std::pair<DType, Op>> all_reductions();

/// The value of a float16 or bfloat16, and the nearest one to a value, ties to even.
float widen(DType dtype, std::uint16_t bits);
std::uint16_t narrow(DType dtype, float value);

}  // namespace shoal::test
