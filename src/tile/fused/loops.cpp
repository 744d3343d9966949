#include "tile/fused/loops.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <type_traits>

#include "kernels/dtype.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tile/fused/loops.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h must come first.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace shoal::tile::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Size = std::intptr_t;

template <class T>
constexpr Size dense = sizeof(T);

template <class T>
HWY_INLINE T read(const char* from) {
  T value;
  std::memcpy(&value, from, sizeof(T));
  return value;
}

template <class T>
HWY_INLINE void write(char* to, T value) {
  std::memcpy(to, &value, sizeof(T));
}

struct Wide {
  std::uint64_t low;
  std::uint64_t high;
};

template <class T>
void copy(char** operands, const Size* count, const Size* strides, void* /*data*/) {
  const char* from = operands[0];
  char* to = operands[1];
  const auto [n, from_stride, to_stride] = std::array{*count, strides[0], strides[1]};
  if (to_stride == dense<T> && from_stride == dense<T>) {
    std::memmove(to, from, static_cast<std::size_t>(n) * sizeof(T));
  } else if (to_stride == dense<T> && from_stride == 0) {
    const T value = read<T>(from);
    for (Size i = 0; i < n; ++i) write(to + (i * dense<T>), value);
  } else {
#pragma GCC unroll 4
    for (Size i = 0; i < n; ++i) write(to + (i * to_stride), read<T>(from + (i * from_stride)));
  }
}

// A branch would be mispredicted.
template <class T>
HWY_INLINE T chosen(char condition, T first, T second) {
  if constexpr (std::is_same_v<T, Wide>) {
    return {chosen(condition, first.low, second.low), chosen(condition, first.high, second.high)};
  } else {
    const auto mask = static_cast<T>(-static_cast<T>(condition != 0));
    return static_cast<T>((first & mask) | (second & ~mask));
  }
}

// The compiler makes vector loops where the strides are constants.
template <class T>
HWY_INLINE void select_with(char** operands, Size n, std::array<Size, 4> strides) {
  const auto [flags, first, second, to] =
      std::array{operands[0], operands[1], operands[2], operands[3]};
  for (Size i = 0; i < n; ++i) {
    write(to + (i * strides[3]), chosen(flags[i * strides[0]], read<T>(first + (i * strides[1])),
                                        read<T>(second + (i * strides[2]))));
  }
}

template <class T>
void select(char** operands, const Size* count, const Size* strides, void* /*data*/) {
  using Strides = std::array<Size, 4>;
  constexpr Size s = dense<T>;
  const Strides given{strides[0], strides[1], strides[2], strides[3]};
  if (given == Strides{1, s, s, s}) return select_with<T>(operands, *count, {1, s, s, s});
  if (given == Strides{1, s, 0, s}) return select_with<T>(operands, *count, {1, s, 0, s});
  if (given == Strides{1, 0, s, s}) return select_with<T>(operands, *count, {1, 0, s, s});
  if (given == Strides{1, 0, 0, s}) return select_with<T>(operands, *count, {1, 0, 0, s});
  select_with<T>(operands, *count, given);
}

enum class Arithmetic : std::uint8_t { add, subtract, multiply, divide };

template <Arithmetic op, class V>
HWY_INLINE V applied(V left, V right) {
  if constexpr (op == Arithmetic::add) return hn::Add(left, right);
  if constexpr (op == Arithmetic::subtract) return hn::Sub(left, right);
  if constexpr (op == Arithmetic::multiply) return hn::Mul(left, right);
  if constexpr (op == Arithmetic::divide) return hn::Div(left, right);
}

template <Arithmetic op, class T>
HWY_INLINE T applied_once(T left, T right) {
  if constexpr (op == Arithmetic::add) return left + right;
  if constexpr (op == Arithmetic::subtract) return left - right;
  if constexpr (op == Arithmetic::multiply) return left * right;
  if constexpr (op == Arithmetic::divide) return left / right;
}

// Returns how many it has done. Spare lanes could raise floating-point flags, so it has none.
template <Arithmetic op, class T, bool is_left_constant, bool is_right_constant>
HWY_INLINE Size whole_vectors(char** operands, Size n) {
  const hn::ScalableTag<T> d;
  const auto lanes = static_cast<Size>(hn::Lanes(d));
  const auto* left = reinterpret_cast<const T*>(operands[0]);
  const auto* right = reinterpret_cast<const T*>(operands[1]);
  auto* to = reinterpret_cast<T*>(operands[2]);
  const auto constant = hn::Set(d, is_left_constant ? *left : *right);
  const Size end = n - (n % lanes);
#pragma GCC unroll 4
  for (Size i = 0; i < end; i += lanes) {
    hn::StoreU(applied<op>(is_left_constant ? constant : hn::LoadU(d, left + i),
                           is_right_constant ? constant : hn::LoadU(d, right + i)),
               d, to + i);
  }
  return end;
}

template <Arithmetic op, class T>
void arithmetic(char** operands, const Size* count, const Size* strides, void* /*data*/) {
  using Strides = std::array<Size, 3>;
  constexpr Size s = dense<T>;
  const Strides given{strides[0], strides[1], strides[2]};
  const Size n = *count;
  Size i = 0;
  if (given[2] == s && given[0] == s && given[1] == s) {
    i = whole_vectors<op, T, false, false>(operands, n);
  } else if (given[2] == s && given[0] == s && given[1] == 0) {
    i = whole_vectors<op, T, false, true>(operands, n);
  } else if (given[2] == s && given[0] == 0 && given[1] == s) {
    i = whole_vectors<op, T, true, false>(operands, n);
  }
  const auto [left, right, to] = std::array{operands[0], operands[1], operands[2]};
  for (; i < n; ++i) {
    write(to + (i * given[2]),
          applied_once<op>(read<T>(left + (i * given[0])), read<T>(right + (i * given[1]))));
  }
}

template <class T>
void square(char** operands, const Size* count, const Size* strides, void* data) {
  std::array twice{operands[0], operands[0], operands[1]};
  const std::array their_strides{strides[0], strides[0], strides[1]};
  arithmetic<Arithmetic::multiply, T>(twice.data(), count, their_strides.data(), data);
}

// Knuth's TwoSum: `error` gets exactly what the addition rounds away.
HWY_INLINE void add_exactly(double& sum, double& error, double value) {
  const double total = sum + value;
  const double taken = total - sum;
  error += (sum - (total - taken)) + (value - taken);
  sum = total;
}

// A complex number has one for each of its two parts.
struct Sum {
  double sum;
  double error;
};

HWY_INLINE void add_sum(Sum& to, Sum other) {
  add_exactly(to.sum, to.error, other.sum);
  to.error += other.error;
}

// Their number is fixed, so that the bits do not depend on the CPU.
constexpr Size sum_lanes = 16;

template <class T, Size parts>
HWY_INLINE void add_to_one(Sum* to, const char* from, Size n, Size stride) {
  constexpr Size step = sum_lanes / parts;
  std::array<double, sum_lanes> sums{};
  std::array<double, sum_lanes> errors{};
  Size i = 0;
  for (; i + step <= n; i += step) {
#pragma GCC unroll 1
    for (Size lane = 0; lane < sum_lanes; ++lane) {
      const Size at = stride == parts * dense<T>
                          ? lane * dense<T>
                          : (lane / parts * stride) + (lane % parts * dense<T>);
      add_exactly(sums[lane], errors[lane], read<T>(from + (i * stride) + at));
    }
  }
  for (Size half = sum_lanes / 2; half >= parts; half /= 2) {
    for (Size lane = 0; lane < half; ++lane) {
      add_exactly(sums[lane], errors[lane], sums[lane + half]);
      errors[lane] += errors[lane + half];
    }
  }
  for (Size part = 0; part < parts; ++part) {
    for (Size rest = i; rest < n; ++rest) {
      add_exactly(sums[part], errors[part], read<T>(from + (rest * stride) + (part * dense<T>)));
    }
    add_sum(to[part], {sums[part], errors[part]});
  }
}

template <class T>
HWY_INLINE void add_to_each(char* HWY_RESTRICT to, Size to_stride, const char* HWY_RESTRICT from,
                            Size from_stride, Size n) {
  for (Size i = 0; i < n; ++i) {
    auto& each = *reinterpret_cast<Sum*>(to + (i * to_stride));
    add_exactly(each.sum, each.error, read<T>(from + (i * from_stride)));
  }
}

template <class T, Size parts>
void fold_sum(char** operands, const Size* count, const Size* strides, void* /*data*/) {
  auto* one = reinterpret_cast<Sum*>(operands[0]);
  const bool is_dense = strides[1] == parts * dense<T>;
  if (strides[0] == 0) {
    return is_dense ? add_to_one<T, parts>(one, operands[1], *count, parts * dense<T>)
                    : add_to_one<T, parts>(one, operands[1], *count, strides[1]);
  }
  if (is_dense && strides[0] == parts * dense<Sum>) {
    return add_to_each<T>(operands[0], dense<Sum>, operands[1], dense<T>, *count * parts);
  }
  for (Size part = 0; part < parts; ++part) {
    add_to_each<T>(operands[0] + (part * dense<Sum>), strides[0], operands[1] + (part * dense<T>),
                   strides[1], *count);
  }
}

template <Size parts>
void merge_sums(char** operands, const Size* count, const Size* /*strides*/, void* /*data*/) {
  for (Size i = 0; i < *count * parts; ++i) {
    add_sum(reinterpret_cast<Sum*>(operands[0])[i], reinterpret_cast<Sum*>(operands[1])[i]);
  }
}

template <class T, Size parts>
void finish_sums(char** operands, const Size* count, const Size* /*strides*/, void* /*data*/) {
  const auto* sums = reinterpret_cast<const Sum*>(operands[0]);
  auto* to = reinterpret_cast<T*>(operands[1]);
  for (Size i = 0, n = *count * parts; i < n; ++i) {
    to[i] = static_cast<T>(sums[i].sum + sums[i].error);
  }
}

template <class T, Size parts>
Reducer sum_of() {
  return {.fold = {fold_sum<T, parts>},
          .merge = {merge_sums<parts>, nullptr, true},
          .finish = {finish_sums<T, parts>, nullptr, true},
          .identity = std::vector<char>(parts * sizeof(Sum))};
}

template <class T>
Loop::Function* arithmetic_of(std::string_view name) {
  if (name == "add") return arithmetic<Arithmetic::add, T>;
  if (name == "subtract") return arithmetic<Arithmetic::subtract, T>;
  if (name == "multiply") return arithmetic<Arithmetic::multiply, T>;
  if (name == "divide") return arithmetic<Arithmetic::divide, T>;
  return name == "square" ? square<T> : nullptr;
}

Loop::Function* find_copy(std::size_t item_bytes) {
  constexpr std::array by_size{copy<std::uint8_t>, copy<std::uint16_t>, copy<std::uint32_t>,
                               copy<std::uint64_t>, copy<Wide>};
  return by_size.at(std::countr_zero(item_bytes));
}

Loop::Function* find_select(std::size_t item_bytes) {
  constexpr std::array by_size{select<std::uint8_t>, select<std::uint16_t>, select<std::uint32_t>,
                               select<std::uint64_t>, select<Wide>};
  return by_size.at(std::countr_zero(item_bytes));
}

Loop::Function* find_arithmetic(std::string_view name, DType dtype) {
#if HWY_HAVE_FLOAT64
  if (dtype == DType::float64) return arithmetic_of<double>(name);
#endif
  return dtype == DType::float32 ? arithmetic_of<float>(name) : nullptr;
}

Reducer find_sum(DType dtype) {
  if (dtype == DType::float32) return sum_of<float, 1>();
  if (dtype == DType::complex64) return sum_of<float, 2>();
  return dtype == DType::float64 ? sum_of<double, 1>() : sum_of<double, 2>();
}

}  // namespace
}  // namespace shoal::tile::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shoal::tile {

HWY_EXPORT(find_copy);
HWY_EXPORT(find_select);
HWY_EXPORT(find_arithmetic);
HWY_EXPORT(find_sum);

Loop copy_loop(std::size_t item_bytes) { return {HWY_DYNAMIC_DISPATCH(find_copy)(item_bytes)}; }

Loop select_loop(std::size_t item_bytes) { return {HWY_DYNAMIC_DISPATCH(find_select)(item_bytes)}; }

std::optional<Loop> arithmetic_loop(std::string_view name, DType dtype) {
  Loop::Function* function = HWY_DYNAMIC_DISPATCH(find_arithmetic)(name, dtype);
  return function != nullptr ? std::optional(Loop{function}) : std::nullopt;
}

Reducer compensated_sum(DType dtype) { return HWY_DYNAMIC_DISPATCH(find_sum)(dtype); }

}  // namespace shoal::tile
#endif
