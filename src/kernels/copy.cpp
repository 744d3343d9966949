#include "kernels/copy.h"

#include <hwy/cache_control.h>

#include <cstdint>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/copy.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h must come first.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace shoal::kernels::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Needs at least one vector of bytes. The first and the last vector cover the unaligned ends, so
// that no store in between splits a cache line.
template <bool Uncached>
HWY_INLINE void copy_vectors(std::uint8_t* to, const std::uint8_t* from, std::size_t bytes) {
  const hn::ScalableTag<std::uint8_t> d;
  const std::size_t step = hn::Lanes(d);
  hn::StoreU(hn::LoadU(d, from), d, to);
  std::size_t at = step - (reinterpret_cast<std::uintptr_t>(to) & (step - 1));
#pragma GCC unroll 4
  for (; at + step <= bytes; at += step) {
    if constexpr (Uncached) {
      hn::Stream(hn::LoadU(d, from + at), d, to + at);
    } else {
      hn::Store(hn::LoadU(d, from + at), d, to + at);
    }
  }
  if (at < bytes) hn::StoreU(hn::LoadU(d, from + bytes - step), d, to + bytes - step);
}

void copy_cached(std::uint8_t* to, const std::uint8_t* from, std::size_t bytes) {
  copy_vectors<false>(to, from, bytes);
}

void copy_streaming(std::uint8_t* to, const std::uint8_t* from, std::size_t bytes) {
  copy_vectors<true>(to, from, bytes);
  hwy::FlushStream();
}

}  // namespace
}  // namespace shoal::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shoal::kernels {

HWY_EXPORT(copy_cached);
HWY_EXPORT(copy_streaming);

namespace {
constexpr std::size_t widest_vector = 256;
}

void copy(std::byte* to, const std::byte* from, std::size_t bytes) {
  if (bytes >= widest_vector) {
    HWY_DYNAMIC_DISPATCH(copy_cached)
    (reinterpret_cast<std::uint8_t*>(to), reinterpret_cast<const std::uint8_t*>(from), bytes);
  } else if (bytes > 0) {
    std::memcpy(to, from, bytes);
  }
}

void copy_uncached(std::byte* to, const std::byte* from, std::size_t bytes) {
  if (bytes >= widest_vector) {
    HWY_DYNAMIC_DISPATCH(copy_streaming)
    (reinterpret_cast<std::uint8_t*>(to), reinterpret_cast<const std::uint8_t*>(from), bytes);
  } else {
    copy(to, from, bytes);
  }
}

}  // namespace shoal::kernels
#endif
