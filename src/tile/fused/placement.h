#pragma once

#include <vector>

#include "tile/fused/grid.h"
#include "tile/fused/program.h"

namespace shoal::tile {

/// Where a value's tile lies while the steps run: in its array if that allows it, or else in one
/// of a thread's slots of scratch memory. A slot serves several values in turn.
struct Place {
  char* data = nullptr;  ///< Of its source or target.
  PerAxis strides{};     ///< Of that array.
  std::optional<std::size_t> slot{};
  std::int64_t stride = 0;  ///< From one element of the tile to the next.
};

struct Placement {
  std::vector<Place> places;  ///< For each value.
  std::size_t slots = 0;
};

Placement place_values(const Program& program, const Grid& grid);

/// The most bytes that the values which are needed at one time have for each element.
std::size_t live_bytes(const Program& program);

}  // namespace shoal::tile
