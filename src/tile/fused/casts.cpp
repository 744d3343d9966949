#include "tile/fused/casts.h"

#include <complex>
#include <type_traits>

namespace shoal::tile {
namespace {

// Any byte but 0 is true.
enum class Flag : std::uint8_t {};

template <class T>
constexpr bool is_complex = std::is_class_v<T>;

template <class From, class To>
constexpr bool has_cast =
    is_complex<From>
        ? is_complex<To> || std::is_same_v<To, Flag>
        : !(std::is_floating_point_v<From> && std::is_unsigned_v<To> && sizeof(To) >= 4);

template <class To, class From>
To converted(From value) {
  if constexpr (std::is_same_v<From, Flag>) {
    return converted<To>(static_cast<std::uint8_t>(value != Flag{}));
  } else if constexpr (std::is_same_v<To, Flag>) {
    return static_cast<Flag>(value != From{});
  } else if constexpr (is_complex<To> && !is_complex<From>) {
    return To(static_cast<To::value_type>(value));
  } else if constexpr (std::is_floating_point_v<From> && sizeof(To) < 4) {
    return static_cast<To>(static_cast<std::int32_t>(value));
  } else {
    return static_cast<To>(value);
  }
}

template <class From, class To>
void cast(char** operands, const std::intptr_t* count, const std::intptr_t* /*strides*/,
          void* /*data*/) {
  const auto* from = reinterpret_cast<const From*>(operands[0]);
  auto* to = reinterpret_cast<To*>(operands[1]);
  for (std::intptr_t i = 0, n = *count; i < n; ++i) to[i] = converted<To>(from[i]);
}

// Calls `visit` with a value of the type.
template <class Visit>
Loop::Function* with_type(DType dtype, Visit visit) {
  switch (dtype) {
    case DType::boolean:
      return visit(Flag{});
    case DType::int8:
      return visit(std::int8_t{});
    case DType::int16:
      return visit(std::int16_t{});
    case DType::int32:
      return visit(std::int32_t{});
    case DType::int64:
      return visit(std::int64_t{});
    case DType::uint8:
      return visit(std::uint8_t{});
    case DType::uint16:
      return visit(std::uint16_t{});
    case DType::uint32:
      return visit(std::uint32_t{});
    case DType::uint64:
      return visit(std::uint64_t{});
    case DType::float32:
      return visit(float{});
    case DType::float64:
      return visit(double{});
    case DType::complex64:
      return visit(std::complex<float>{});
    case DType::complex128:
      return visit(std::complex<double>{});
    default:
      return nullptr;
  }
}

}  // namespace

std::optional<Loop> cast_loop(DType from, DType to) {
  Loop::Function* function = with_type(from, [&]<class From>(From) {
    return with_type(to, []<class To>(To) -> Loop::Function* {
      if constexpr (has_cast<From, To>) return cast<From, To>;
      return nullptr;
    });
  });
  if (function == nullptr) return std::nullopt;
  return Loop{.function = function, .ignores_strides = true};
}

}  // namespace shoal::tile
