#pragma once

#include <complex>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <ranges>
#include <type_traits>

namespace shoal {

/// The type of an array's elements. Tables are indexed by it, so a new one goes last.
enum class DType : std::uint8_t {
  boolean,
  int8,
  int16,
  int32,
  int64,
  uint8,
  uint16,
  uint32,
  uint64,
  float16,
  bfloat16,
  float32,
  float64,
  complex64,
  complex128,
};

/// A reduction. `avg` needs a floating or complex type, the bitwise three need an integer or bool,
/// and complex numbers have no `min` or `max`.
enum class Op : std::uint8_t { sum, prod, min, max, avg, band, bor, bxor };

/// The bits of an IEEE half-precision number.
struct Float16 {
  std::uint16_t bits;
};

/// The upper 16 bits of a float.
struct BFloat16 {
  std::uint16_t bits;
};

namespace detail {

template <class T, class... Options>
concept OneOf = (std::same_as<std::remove_const_t<T>, Options> || ...);

template <std::size_t Bytes>
constexpr DType integer_dtype(DType narrowest) {
  constexpr int doublings = (Bytes >= 2 ? 1 : 0) + (Bytes >= 4 ? 1 : 0) + (Bytes >= 8 ? 1 : 0);
  return static_cast<DType>(static_cast<int>(narrowest) + doublings);
}

}  // namespace detail

/// A type that has a DType, const or not. std::byte counts as uint8.
template <class T>
concept Element = (std::integral<T> && sizeof(T) <= 8) ||
                  detail::OneOf<T, std::byte, Float16, BFloat16, float, double, std::complex<float>,
                                std::complex<double>>;

template <Element T>
constexpr DType dtype_of() {
  if constexpr (detail::OneOf<T, bool>) {
    return DType::boolean;
  } else if constexpr (std::integral<T> || detail::OneOf<T, std::byte>) {
    return detail::integer_dtype<sizeof(T)>(std::is_signed_v<T> ? DType::int8 : DType::uint8);
  } else if constexpr (detail::OneOf<T, Float16>) {
    return DType::float16;
  } else if constexpr (detail::OneOf<T, BFloat16>) {
    return DType::bfloat16;
  } else if constexpr (std::floating_point<T>) {
    return sizeof(T) == 4 ? DType::float32 : DType::float64;
  } else {
    return sizeof(T) == 8 ? DType::complex64 : DType::complex128;
  }
}

/// A contiguous range of elements, such as a vector, an array or a span.
template <class R>
concept ElementRange = std::ranges::contiguous_range<R> && std::ranges::sized_range<R> &&
                       Element<std::ranges::range_value_t<R>>;

/// Elements that a call writes. It owns nothing, and any writable ElementRange converts to it.
struct Buffer {
  Buffer() = default;
  Buffer(void* first, std::size_t elements, DType type)
      : data(first), count(elements), dtype(type) {}

  template <ElementRange R>
    requires std::ranges::borrowed_range<R> &&
                 std::ranges::output_range<R, std::ranges::range_value_t<R>>
  Buffer(R&& range)
      : data(std::ranges::data(range)),
        count(std::ranges::size(range)),
        dtype(dtype_of<std::ranges::range_value_t<R>>()) {}

  void* data = nullptr;
  std::size_t count = 0;
  DType dtype = DType::uint8;
};

/// Elements that a call only reads. It owns nothing, and any ElementRange converts to it.
struct ConstBuffer {
  ConstBuffer() = default;
  ConstBuffer(const void* first, std::size_t elements, DType type)
      : data(first), count(elements), dtype(type) {}
  ConstBuffer(Buffer buffer) : ConstBuffer(buffer.data, buffer.count, buffer.dtype) {}

  template <ElementRange R>
  ConstBuffer(const R& range)
      : data(std::ranges::data(range)),
        count(std::ranges::size(range)),
        dtype(dtype_of<std::ranges::range_value_t<R>>()) {}

  const void* data = nullptr;
  std::size_t count = 0;
  DType dtype = DType::uint8;
};

/// The input of a background call. A temporary container does not convert to it.
struct LastingBuffer : ConstBuffer {
  LastingBuffer() = default;

  template <std::convertible_to<ConstBuffer> R>
    requires std::ranges::borrowed_range<R> || (!std::ranges::range<R>)
  LastingBuffer(R&& elements) : ConstBuffer(elements) {}
};

}  // namespace shoal
