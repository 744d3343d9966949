#pragma once

#include <shoal/types.h>

#include <string_view>

#include "tile/fused/program.h"

// Loops of shoal's own. Items have 1, 2, 4, 8 or 16 bytes.
namespace shoal::tile {

Loop copy_loop(std::size_t item_bytes);

/// Of a bool and two items, gives the first item if the bool is true, and else the second.
Loop select_loop(std::size_t item_bytes);

/// "add", "subtract", "multiply", "divide" or "square" on float32 or float64, and otherwise
/// nothing. These are exactly rounded, so all implementations give the same bits.
std::optional<Loop> arithmetic_loop(std::string_view name, DType dtype);

/// For float32, float64 and their complex types. It adds in float64, and keeps the rounding errors
/// in a second sum. An infinity among the elements gives NaN, and raises FE_INVALID.
Reducer compensated_sum(DType dtype);

}  // namespace shoal::tile
