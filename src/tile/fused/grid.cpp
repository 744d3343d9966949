#include "tile/fused/grid.h"

#include <algorithm>
#include <cstdlib>

#include "tile/fused/loops.h"

namespace shoal::tile {
namespace {

// From this length on, a call for each row costs less than copying several rows together.
constexpr std::int64_t long_row = 192;
// Where arrays are dense along different axes, a tile has several cache lines along each.
constexpr std::int64_t crossing_extent = 64;
constexpr std::int64_t crossing_growth = 8;
constexpr std::int64_t line_bytes = 64;
// Vector loops then have no remainder.
constexpr std::int64_t whole_vectors = 64;

std::int64_t pieces_of(std::int64_t size, std::int64_t each) { return (size + each - 1) / each; }

// So that the last piece is not much shorter than the others.
std::int64_t even_extent(std::int64_t size, std::int64_t wanted) {
  if (size <= wanted + (wanted / 2)) return size;
  const std::int64_t extent = pieces_of(size, pieces_of(size, wanted));
  return extent < whole_vectors ? extent : pieces_of(extent, whole_vectors) * whole_vectors;
}

}  // namespace

Grid::Grid(std::span<const std::int64_t> shape, std::span<const Array* const> arrays,
           const Array* reduced, std::int64_t elements) {
  find_axes(shape, arrays, reduced);
  choose_extents(elements, crossing_axis(arrays));
  for (const bool wanted : {true, false}) {
    for (std::size_t place = 0; place < rank(); ++place) {
      Axis& axis = axes_[place];
      if (axis.is_reduced != wanted) continue;
      axis.tiles = pieces_of(axis.size, axis.extent);
      (wanted ? height_ : stacks_) *= axis.tiles;
      counting_order_.push_back(place);
    }
  }
}

void Grid::find_axes(std::span<const std::int64_t> shape, std::span<const Array* const> arrays,
                     const Array* reduced) {
  std::vector<std::size_t> order;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] > 1) order.push_back(axis);
  }
  // As unsigned numbers, strides of 0 come last.
  std::ranges::sort(order, {}, [&](std::size_t axis) {
    const auto stride = static_cast<std::uint64_t>(std::abs(arrays[0]->strides[axis]) - 1);
    return std::pair(stride, shape.size() - axis);
  });
  for (const std::size_t axis : order) {
    const auto continues = [&](const Array* array) {
      return array->strides[axis] == array->strides[axes_.back().original] * axes_.back().size;
    };
    if (!axes_.empty() && std::ranges::all_of(arrays, continues)) {
      axes_.back().size *= shape[axis];
    } else {
      axes_.push_back({axis, shape[axis], reduced != nullptr && reduced->strides[axis] == 0});
    }
  }
  if (axes_.empty()) axes_.push_back({0, 1, false});
}

std::size_t Grid::crossing_axis(std::span<const Array* const> arrays) const {
  for (const Array* array : arrays) {
    const PerAxis strides = strides_of(*array);
    if (std::abs(strides[0]) <= line_bytes) continue;
    for (std::size_t axis = 1; axis < rank(); ++axis) {
      if (strides[axis] != 0 && std::abs(strides[axis]) < line_bytes) return axis;
    }
  }
  return 0;
}

void Grid::choose_extents(std::int64_t elements, std::size_t crossing) {
  if (crossing != 0 && axes_[crossing].size < crossing_extent / 4) crossing = 0;
  if (crossing != 0) {
    axes_[crossing].extent = std::min({axes_[crossing].size, crossing_extent, elements});
    elements = pieces_of(elements * crossing_growth, axes_[crossing].extent);
  }
  for (Axis& axis : axes_) {
    const std::int64_t extent =
        even_extent(axis.size, std::max<std::int64_t>(elements, 1) * axis.extent);
    elements = elements * axis.extent / extent;
    axis.extent = extent;
    if (extent < axis.size || extent >= long_row) break;
  }
}

PerAxis Grid::strides_of(const Array& array) const {
  PerAxis strides{};
  for (std::size_t axis = 0; axis < rank(); ++axis) {
    strides[axis] = array.strides[axes_[axis].original];
  }
  return strides;
}

std::optional<std::int64_t> Grid::even_stride(const PerAxis& strides) const {
  std::int64_t expected = strides[0];
  bool is_cut = false;
  for (std::size_t place = 0; place < rank(); ++place) {
    const Axis& axis = axes_[place];
    if (place > 0 && axis.extent == 1) continue;
    if (strides[place] != expected || (is_cut && expected != 0)) return std::nullopt;
    expected *= axis.extent;
    is_cut = axis.extent < axis.size;
  }
  return strides[0];
}

Box Grid::box(std::int64_t tile) const {
  Box found;
  for (const std::size_t place : counting_order_) {
    const Axis& axis = axes_[place];
    const std::int64_t outer = tile < axis.tiles ? 0 : tile / axis.tiles;
    found.start[place] = (tile - (outer * axis.tiles)) * axis.extent;
    found.extents[place] = std::min(axis.extent, axis.size - found.start[place]);
    found.count *= found.extents[place];
    tile = outer;
  }
  return found;
}

std::size_t line_axis(std::size_t rank, const PerAxis& extents, std::int64_t enough) {
  const auto used = std::span(extents).first(rank);
  return used[0] >= enough ? 0 : std::ranges::max_element(used) - used.begin();
}

PerAxis dense_strides(std::size_t rank, const PerAxis& extents, std::size_t item_bytes) {
  PerAxis strides{static_cast<std::int64_t>(item_bytes)};
  for (std::size_t axis = 1; axis < rank; ++axis) {
    strides[axis] = strides[axis - 1] * extents[axis - 1];
  }
  return strides;
}

void copy_box(std::size_t rank, const PerAxis& extents, std::size_t item_bytes, char* to,
              const PerAxis& to_strides, const char* from, const PerAxis& from_strides) {
  const std::size_t inner = line_axis(rank, extents, 8);
  const Loop copy = copy_loop(item_bytes);
  const std::array<std::intptr_t, 2> strides{from_strides[inner], to_strides[inner]};
  const std::intptr_t count = extents[inner];
  for_each_line(rank, extents, inner, from_strides, to_strides, [&](auto in_from, auto in_to) {
    std::array operands{const_cast<char*>(from) + in_from, to + in_to};
    copy.function(operands.data(), &count, strides.data(), nullptr);
  });
}

}  // namespace shoal::tile
