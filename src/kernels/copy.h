#pragma once

#include <cstddef>

namespace shoal::kernels {

/// Copies between ranges that do not overlap. With no bytes, the pointers may be null.
///
/// A plain vector loop. memcpy switches to `rep movsb` for a few kilobytes and more, which on some
/// CPUs is many times slower when the lines are in another core's cache.
void copy(std::byte* to, const std::byte* from, std::size_t bytes);

/// Like copy, but past the caches, for an output too large to stay in them.
void copy_uncached(std::byte* to, const std::byte* from, std::size_t bytes);

}  // namespace shoal::kernels
