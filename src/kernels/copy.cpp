#include "kernels/copy.h"

#include <hwy/cache_control.h>

#include <cstdint>
#include <cstring>
#include <utility>

#include "os/hints.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/copy.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h must come first.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace shoal::kernels::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Stores take their lines one after another, where prefetches take many at once. On Intel Xeon this
// makes staging a fifth faster, and on AMD EPYC it slows copies from memory by as much.
constexpr std::size_t bytes_ahead = 1024;

// Needs at least one vector of bytes. The first and the last vector cover the unaligned ends, so
// that no store in between splits a cache line. `store` writes the vector at an aligned offset.
template <class Store>
HWY_INLINE void copy_vectors(std::byte* to, const std::byte* from, std::size_t bytes, Store store) {
  const hn::ScalableTag<std::uint8_t> d;
  const std::size_t step = hn::Lanes(d);
  auto* target = reinterpret_cast<std::uint8_t*>(to);
  const auto* source = reinterpret_cast<const std::uint8_t*>(from);
  hn::StoreU(hn::LoadU(d, source), d, target);
  hn::StoreU(hn::LoadU(d, source + bytes - step), d, target + bytes - step);
#pragma GCC unroll 4
  for (std::size_t at = step - (reinterpret_cast<std::uintptr_t>(to) & (step - 1));
       at + step < bytes; at += step) {
    // The lines beyond the end may be another core's.
    if (Store::prefetches && at + bytes_ahead < bytes) {
      os::prefetch_to_write(target + at + bytes_ahead);
    }
    store(hn::LoadU(d, source + at), d, target + at, at);
  }
}

template <bool Prefetches>
struct Cached {
  static constexpr bool prefetches = Prefetches;

  template <class V, class D>
  HWY_INLINE void operator()(V value, D d, std::uint8_t* to, std::size_t /*at*/) const {
    hn::Store(value, d, to);
  }
};

template <class Store>
struct Scribbling {
  static constexpr bool prefetches = Store::prefetches;
  std::byte* source;

  template <class V, class D>
  HWY_INLINE void operator()(V value, D d, std::uint8_t* to, std::size_t at) const {
    Store()(value, d, to, at);
    source[at] = std::byte{0};
  }
};

struct Uncached {
  static constexpr bool prefetches = false;

  template <class V, class D>
  HWY_INLINE void operator()(V value, D d, std::uint8_t* to, std::size_t /*at*/) const {
    hn::Stream(value, d, to);
  }
};

void long_copy(std::byte* to, const std::byte* from, std::size_t bytes) {
  if (os::is_amd()) return copy_vectors(to, from, bytes, Cached<false>{});
  copy_vectors(to, from, bytes, Cached<true>{});
}

void restage_vectors(std::byte* to, std::byte* staged, const std::byte* from, std::size_t bytes) {
  const hn::ScalableTag<std::uint8_t> d;
  const std::size_t step = hn::Lanes(d);
  std::size_t at = 0;
  for (; at + step <= bytes; at += step) {
    auto* window = reinterpret_cast<std::uint8_t*>(staged + at);
    const auto old = hn::LoadU(d, window);
    hn::StoreU(hn::LoadU(d, reinterpret_cast<const std::uint8_t*>(from + at)), d, window);
    hn::StoreU(old, d, reinterpret_cast<std::uint8_t*>(to + at));
  }
  for (; at < bytes; ++at) to[at] = std::exchange(staged[at], from[at]);
}

void long_take(std::byte* to, std::byte* from, std::size_t bytes) {
  if (os::is_amd()) return copy_vectors(to, from, bytes, Scribbling<Cached<false>>{from});
  copy_vectors(to, from, bytes, Scribbling<Cached<true>>{from});
}

void long_take_uncached(std::byte* to, std::byte* from, std::size_t bytes) {
  copy_vectors(to, from, bytes, Scribbling<Uncached>{from});
  hwy::FlushStream();
}

void long_copy_uncached(std::byte* to, const std::byte* from, std::size_t bytes) {
  copy_vectors(to, from, bytes, Uncached{});
  hwy::FlushStream();
}

}  // namespace
}  // namespace shoal::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shoal::kernels {

HWY_EXPORT(long_copy);
HWY_EXPORT(restage_vectors);
HWY_EXPORT(long_take);
HWY_EXPORT(long_take_uncached);
HWY_EXPORT(long_copy_uncached);

namespace {

constexpr std::size_t widest_vector = 256;
constexpr std::size_t worth_a_fence = 4096;

}  // namespace

void copy(std::byte* to, const std::byte* from, std::size_t bytes) {
  if (bytes >= widest_vector) return HWY_DYNAMIC_DISPATCH(long_copy)(to, from, bytes);
  if (bytes > 0) std::memcpy(to, from, bytes);
}

void take(std::byte* to, std::byte* from, std::size_t bytes) {
  if (bytes > few_lines) return HWY_DYNAMIC_DISPATCH(long_take)(to, from, bytes);
  kernels::copy(to, from, bytes);
}

void restage(std::byte* to, std::byte* staged, const std::byte* from, std::size_t bytes) {
  HWY_DYNAMIC_DISPATCH(restage_vectors)(to, staged, from, bytes);
}

void copy_uncached(std::byte* to, const std::byte* from, std::size_t bytes) {
  if (bytes > worth_a_fence) return HWY_DYNAMIC_DISPATCH(long_copy_uncached)(to, from, bytes);
  kernels::copy(to, from, bytes);
}

void take_uncached(std::byte* to, std::byte* from, std::size_t bytes) {
  if (bytes > worth_a_fence) return HWY_DYNAMIC_DISPATCH(long_take_uncached)(to, from, bytes);
  take(to, from, bytes);
}

}  // namespace shoal::kernels
#endif
