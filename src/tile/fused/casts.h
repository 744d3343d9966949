#pragma once

#include <shoal/types.h>

#include <optional>

#include "tile/fused/program.h"

namespace shoal::tile {

/// Converts as C does, and as NumPy thus does. There is none for the 16-bit floats, and none from
/// complex to real numbers other than bool. Nor is there one from floats to unsigned integers of 32
/// bits or more, for which compilers differ in what they make of a negative number.
std::optional<Loop> cast_loop(DType from, DType to);

}  // namespace shoal::tile
