#pragma once

#include <shoal/types.h>

#include <cstddef>
#include <span>

namespace shoal::kernels {

using Sources = std::span<const std::byte* const>;
using Targets = std::span<std::byte* const>;

/// Folds `bytes` of each source element by element, first source first, and writes the result to
/// every target. A target may be one of the sources. Nothing needs alignment.
///
/// An element's result depends on its inputs alone, not on its position or the vector target.
/// Integers wrap, 16-bit floats accumulate in float32 and round once to nearest even, and NaN wins
/// every min and max.
using Reduce = void (*)(Sources sources, Targets targets, std::size_t bytes);

/// The kernel for the best vector target of this CPU. `op` must be one that `dtype` supports.
Reduce reducer(DType dtype, Op op);

/// The name of that target, such as "AVX2".
const char* vector_target();

}  // namespace shoal::kernels
