#include "tile/fused/accumulators.h"

#include <algorithm>
#include <cstring>

namespace shoal::tile {
namespace {

Box without_reduced_axes(Box box, const Grid& grid) {
  for (std::size_t axis = 0; axis < grid.rank(); ++axis) {
    if (!grid.is_reduced(axis)) continue;
    box.count /= box.extents[axis];
    box.extents[axis] = 1;
  }
  return box;
}

}  // namespace

std::size_t Accumulators::most_bytes(const Reduction& reduction, const Grid& grid) {
  return static_cast<std::size_t>(without_reduced_axes(grid.box(0), grid).count) *
         reduction.reducer.identity.size();
}

Accumulators::Accumulators(const Reduction& reduction, std::size_t item_bytes, const Grid& grid)
    : reducer_(reduction.reducer),
      target_(reduction.target),
      item_bytes_(item_bytes),
      grid_(grid),
      state_(most_bytes(reduction, grid)),
      results_(state_.size() / reducer_.identity.size() * item_bytes) {}

std::span<const char> Accumulators::state() const {
  return std::span(state_).first(static_cast<std::size_t>(kept_.count) * reducer_.identity.size());
}

void Accumulators::start(const Box& box) {
  kept_ = without_reduced_axes(box, grid_);
  strides_ = dense_strides(grid_.rank(), kept_.extents, reducer_.identity.size());
  for (std::size_t axis = 0; axis < grid_.rank(); ++axis) {
    if (grid_.is_reduced(axis)) strides_[axis] = 0;
  }
  std::ranges::copy(reducer_.identity, state_.begin());
  for (std::size_t done = reducer_.identity.size(), all = state().size(); done < all; done *= 2) {
    std::memcpy(&state_[done], state_.data(), std::min(done, all - done));
  }
}

void Accumulators::fold(const Box& box, char* values) {
  const PerAxis of_values = dense_strides(grid_.rank(), box.extents, item_bytes_);
  // A loop into a single accumulator takes longer to start and to end.
  const std::size_t inner = line_axis(grid_.rank(), box.extents, grid_.is_reduced(0) ? 48 : 8);
  const std::array<std::intptr_t, 3> strides{strides_[inner], of_values[inner], strides_[inner]};
  const std::intptr_t count = box.extents[inner];
  for_each_line(grid_.rank(), box.extents, inner, strides_, of_values, [&](auto own, auto theirs) {
    std::array operands{state_.data() + own, values + theirs, state_.data() + own};
    reducer_.fold.function(operands.data(), &count, strides.data(), reducer_.fold.data);
  });
}

void Accumulators::merge(char* other) {
  const auto stride = static_cast<std::intptr_t>(reducer_.identity.size());
  const std::array strides{stride, stride, stride};
  std::array operands{state_.data(), other, state_.data()};
  const std::intptr_t count = kept_.count;
  reducer_.merge.function(operands.data(), &count, strides.data(), reducer_.merge.data);
}

void Accumulators::finish() {
  const std::array strides{static_cast<std::intptr_t>(reducer_.identity.size()),
                           static_cast<std::intptr_t>(item_bytes_)};
  std::array operands{state_.data(), results_.data()};
  const std::intptr_t count = kept_.count;
  reducer_.finish.function(operands.data(), &count, strides.data(), reducer_.finish.data);
  const PerAxis of_target = grid_.strides_of(target_);
  copy_box(grid_.rank(), kept_.extents, item_bytes_, target_.data + grid_.offset(kept_, of_target),
           of_target, results_.data(), dense_strides(grid_.rank(), kept_.extents, item_bytes_));
}

}  // namespace shoal::tile
