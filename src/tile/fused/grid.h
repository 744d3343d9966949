#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "tile/fused/program.h"

namespace shoal::tile {

/// A number for each of a grid's axes, the innermost first.
using PerAxis = std::array<std::int64_t, most_axes>;

/// A tile's place in its grid, and its size.
struct Box {
  PerAxis start{};
  PerAxis extents{};
  std::int64_t count = 1;
};

/// Cuts a shape into tiles, which follow the arrays' order in memory. Its axes are the shape's in
/// that order, joined wherever all arrays allow it.
class Grid {
 public:
  /// The first of `arrays` decides the order. Tiles have about `elements`. The axes along which
  /// `reduced` has a stride of 0 are reduced; if it is given, it must be among the arrays.
  Grid(std::span<const std::int64_t> shape, std::span<const Array* const> arrays,
       const Array* reduced, std::int64_t elements);

  [[nodiscard]] std::size_t rank() const { return axes_.size(); }
  [[nodiscard]] bool is_reduced(std::size_t axis) const { return axes_[axis].is_reduced; }
  [[nodiscard]] PerAxis strides_of(const Array& array) const;
  /// The stride from each element of a tile to the next, if it is the same throughout.
  [[nodiscard]] std::optional<std::int64_t> even_stride(const PerAxis& strides) const;

  /// A stack is the tiles that differ only along reduced axes. Their numbers are consecutive.
  [[nodiscard]] std::int64_t stacks() const { return stacks_; }
  [[nodiscard]] std::int64_t stack_height() const { return height_; }
  /// No tile is larger than the first.
  [[nodiscard]] Box box(std::int64_t tile) const;

  [[nodiscard]] std::int64_t offset(const Box& box, const PerAxis& strides) const {
    std::int64_t bytes = 0;
    for (std::size_t axis = 0; axis < rank(); ++axis) bytes += box.start[axis] * strides[axis];
    return bytes;
  }

 private:
  struct Axis {
    std::size_t original;  ///< The innermost of the shape's axes that it stands for.
    std::int64_t size;
    bool is_reduced;
    std::int64_t extent = 1;
    std::int64_t tiles = 1;
  };

  void find_axes(std::span<const std::int64_t> shape, std::span<const Array* const> arrays,
                 const Array* reduced);
  /// The axis along which some array is dense that jumps along the innermost one, or else 0.
  [[nodiscard]] std::size_t crossing_axis(std::span<const Array* const> arrays) const;
  void choose_extents(std::int64_t elements, std::size_t crossing);

  std::vector<Axis> axes_;
  std::vector<std::size_t> counting_order_;  ///< The reduced axes first.
  std::int64_t stacks_ = 1;
  std::int64_t height_ = 1;
};

/// Calls `line(first_offset, second_offset)` for each line along `inner` in a box of `extents`.
template <class Line>
void for_each_line(std::size_t rank, const PerAxis& extents, std::size_t inner,
                   const PerAxis& first, const PerAxis& second, Line line) {
  PerAxis index{};
  std::int64_t in_first = 0;
  std::int64_t in_second = 0;
  for (std::size_t axis = 0; axis < rank;) {
    line(in_first, in_second);
    for (axis = 0; axis < rank; ++axis) {
      if (axis == inner) continue;
      in_first += first[axis];
      in_second += second[axis];
      if (++index[axis] < extents[axis]) break;
      in_first -= first[axis] * extents[axis];
      in_second -= second[axis] * extents[axis];
      index[axis] = 0;
    }
  }
}

/// The innermost axis if it has `enough` elements, and else the longest.
std::size_t line_axis(std::size_t rank, const PerAxis& extents, std::int64_t enough);

/// Those of a box whose elements lie side by side.
PerAxis dense_strides(std::size_t rank, const PerAxis& extents, std::size_t item_bytes);

void copy_box(std::size_t rank, const PerAxis& extents, std::size_t item_bytes, char* to,
              const PerAxis& to_strides, const char* from, const PerAxis& from_strides);

}  // namespace shoal::tile
