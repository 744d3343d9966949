#pragma once

#include <shoal/types.h>

#include <cstddef>
#include <span>
#include <vector>

#include "comm/core/blocks.h"
#include "kernels/dtype.h"

// Where gradients lie in their shared array, and which of them travel together.
namespace shoal::grad {

struct Gradient {
  DType dtype = DType::float32;
  comm::Range place{};
};

/// Gradients of one dtype lie in forward order, each at the start of a cache line. Any run of them
/// is thus one range, so buckets can be redrawn without moving anything.
struct Layout {
  /// Only the counts and dtypes of `params` matter.
  explicit Layout(std::span<const ConstBuffer> params);

  std::vector<Gradient> gradients;
  std::size_t bytes = 0;
};

/// Indices of gradients that are neighbours in memory, in rising order.
using Bucket = std::vector<std::size_t>;

/// Fuses neighbours up to `bucket_bytes`. A larger gradient is a bucket of its own. Buckets fill
/// from the last layer, as a backward pass does, and are listed by their earliest gradient.
std::vector<Bucket> make_buckets(const Layout& layout, std::size_t bucket_bytes);

}  // namespace shoal::grad
