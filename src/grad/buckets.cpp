#include "grad/buckets.h"

#include <algorithm>
#include <numeric>

#include "kernels/dtype.h"

namespace shoal::grad {
namespace {

template <class Items>
std::vector<std::size_t> in_memory_order(const Items& items) {
  std::vector<std::size_t> indices(items.size());
  std::iota(indices.begin(), indices.end(), 0);
  std::ranges::sort(indices, {}, [&](std::size_t i) { return std::pair(items[i].dtype, i); });
  return indices;
}

}  // namespace

Layout::Layout(std::span<const ConstBuffer> params) : gradients(params.size()) {
  for (const std::size_t i : in_memory_order(params)) {
    gradients[i] = {params[i].dtype, {bytes, params[i].count * kernels::size_of(params[i].dtype)}};
    bytes = comm::round_up(gradients[i].place.end(), 64);
  }
}

std::vector<Bucket> make_buckets(const Layout& layout, std::size_t bucket_bytes) {
  std::vector<std::size_t> indices = in_memory_order(layout.gradients);
  std::ranges::reverse(indices);
  std::vector<Bucket> buckets;
  const auto fits = [&](const Gradient& gradient) {
    const Gradient& last = layout.gradients[buckets.back().front()];
    return gradient.dtype == last.dtype && last.place.end() - gradient.place.offset <= bucket_bytes;
  };
  for (const std::size_t i : indices) {
    if (buckets.empty() || !fits(layout.gradients[i])) buckets.emplace_back();
    buckets.back().push_back(i);
  }
  for (Bucket& bucket : buckets) std::ranges::reverse(bucket);
  std::ranges::sort(buckets);
  return buckets;
}

}  // namespace shoal::grad
