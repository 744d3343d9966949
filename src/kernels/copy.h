#pragma once

#include <cstddef>

// Copies between ranges that do not overlap. With no bytes, the pointers may be null.
//
// The variants exist because rewriting cache lines that another core has only read is slow: four to
// eight times slower on AMD EPYC than rewriting lines that it has written or that no cache holds.
namespace shoal::kernels {

/// Up to this many bytes, all cache misses of a copy overlap, and nothing beats the plain one.
inline constexpr std::size_t few_lines = 2048;

/// A plain vector loop, which does not switch to `rep movsb` as memcpy does.
void copy(std::byte* to, const std::byte* from, std::size_t bytes);

/// For the only reader of staged bytes. It scribbles on them, which makes their lines its own.
void take(std::byte* to, std::byte* from, std::size_t bytes);

/// Copies `staged` to `to` and then `from` to `staged`, in one pass, so that the cache misses of
/// the two copies overlap.
void restage(std::byte* to, std::byte* staged, const std::byte* from, std::size_t bytes);

/// These write past the caches: to stage bytes that many will read, or to fill a huge output.
void copy_uncached(std::byte* to, const std::byte* from, std::size_t bytes);
void take_uncached(std::byte* to, std::byte* from, std::size_t bytes);

}  // namespace shoal::kernels
