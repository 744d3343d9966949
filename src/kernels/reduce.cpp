#include "kernels/reduce.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/reduce.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h must come first.
#include <hwy/highway.h>

#include "kernels/lanes_inl.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::kernels::HWY_NAMESPACE {
namespace {

template <Op op, class V>
HWY_INLINE V combine(V a, V b) {
  constexpr bool floating = std::is_floating_point_v<hn::TFromV<V>>;
  if constexpr (op == Op::sum || op == Op::avg) {
    return hn::Add(a, b);
  } else if constexpr (op == Op::prod) {
    return hn::Mul(a, b);
  } else if constexpr (op == Op::min && floating) {
    return hn::IfThenElse(hn::Or(hn::Le(a, b), hn::IsNaN(a)), a, b);
  } else if constexpr (op == Op::max && floating) {
    return hn::IfThenElse(hn::Or(hn::Ge(a, b), hn::IsNaN(a)), a, b);
  } else if constexpr (op == Op::min) {
    return hn::Min(a, b);
  } else if constexpr (op == Op::max) {
    return hn::Max(a, b);
  } else if constexpr (op == Op::band) {
    return hn::And(a, b);
  } else if constexpr (op == Op::bor) {
    return hn::Or(a, b);
  } else {
    return hn::Xor(a, b);
  }
}

template <class Type, Op op, class D>
HWY_INLINE auto finish(D d, hn::Vec<D> total, std::size_t sources) {
  if constexpr (op == Op::avg) {
    total = hn::Div(total, hn::Set(d, static_cast<hn::TFromD<D>>(sources)));
  }
  return Type::pack(d, total);
}

template <class Type, Op op, class D>
HWY_INLINE void fold_one_vector(D d, Sources sources, Targets targets, std::size_t at) {
  auto total = Type::load(d, sources[0] + at);
  for (const std::byte* source : sources.subspan(1)) {
    total = combine<op>(total, Type::load(d, source + at));
  }
  const auto result = finish<Type, op>(d, total, sources.size());
  for (std::byte* target : targets) Type::store(result, d, target + at);
}

// Four independent totals keep several cache misses in flight, however many sources there are.
template <class Type, Op op, class D>
HWY_INLINE void fold_four_vectors(D d, Sources sources, Targets targets, std::size_t at) {
  const std::size_t step = hn::Lanes(d) * Type::bytes;
  const std::byte* first = sources[0] + at;
  auto total0 = Type::load(d, first);
  auto total1 = Type::load(d, first + step);
  auto total2 = Type::load(d, first + (2 * step));
  auto total3 = Type::load(d, first + (3 * step));
  for (const std::byte* source : sources.subspan(1)) {
    total0 = combine<op>(total0, Type::load(d, source + at));
    total1 = combine<op>(total1, Type::load(d, source + at + step));
    total2 = combine<op>(total2, Type::load(d, source + at + (2 * step)));
    total3 = combine<op>(total3, Type::load(d, source + at + (3 * step)));
  }
  const auto result0 = finish<Type, op>(d, total0, sources.size());
  const auto result1 = finish<Type, op>(d, total1, sources.size());
  const auto result2 = finish<Type, op>(d, total2, sources.size());
  const auto result3 = finish<Type, op>(d, total3, sources.size());
  for (std::byte* target : targets) {
    Type::store(result0, d, target + at);
    Type::store(result1, d, target + at + step);
    Type::store(result2, d, target + at + (2 * step));
    Type::store(result3, d, target + at + (3 * step));
  }
}

template <class Type, Op op>
void fold(Sources sources, Targets targets, std::size_t bytes) {
  const hn::ScalableTag<typename Type::Lane> full;
  const hn::CappedTag<typename Type::Lane, 1> single;
  const std::size_t step = hn::Lanes(full) * Type::bytes;
  std::size_t at = 0;
  for (; at + (4 * step) <= bytes; at += 4 * step) {
    fold_four_vectors<Type, op>(full, sources, targets, at);
  }
  for (; at + step <= bytes; at += step) fold_one_vector<Type, op>(full, sources, targets, at);
  for (; at < bytes; at += Type::bytes) fold_one_vector<Type, op>(single, sources, targets, at);
}

template <class T>
struct Complex {
  T real;
  T imag;
};

template <class T>
HWY_INLINE void multiply_into(T* totals, T* factors, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) {
    totals[i] = static_cast<T>(std::uint64_t{totals[i]} * factors[i]);
  }
}

// The barrier between the loops keeps GCC from fusing products with sums, which it does in vector
// code even with -ffp-contract=off. The result would then depend on the element's position.
template <class T>
HWY_INLINE void multiply_into(Complex<T>* totals, Complex<T>* factors, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) {
    const Complex<T> a = totals[i];
    const Complex<T> b = factors[i];
    totals[i] = {a.real * b.real, a.real * b.imag};
    factors[i] = {a.imag * b.imag, a.imag * b.real};
  }
  asm volatile("" : : "r"(totals), "r"(factors) : "memory");
  for (std::size_t i = 0; i < count; ++i) {
    totals[i] = {totals[i].real - factors[i].real, totals[i].imag + factors[i].imag};
  }
}

// Highway 1.0 lacks these products on some targets, so the compiler vectorises them.
template <class T>
void multiply(Sources sources, Targets targets, std::size_t bytes) {
  constexpr std::size_t block = 512;
  std::array<T, block / sizeof(T)> totals;
  std::array<T, block / sizeof(T)> factors;
  for (std::size_t at = 0; at < bytes; at += block) {
    const std::size_t length = std::min(block, bytes - at);
    std::memcpy(totals.data(), sources[0] + at, length);
    for (const std::byte* source : sources.subspan(1)) {
      std::memcpy(factors.data(), source + at, length);
      multiply_into(totals.data(), factors.data(), length / sizeof(T));
    }
    for (std::byte* target : targets) std::memcpy(target + at, totals.data(), length);
  }
}

Reduce bitwise(Op op) {
  using Bytes = Plain<std::uint8_t>;
  if (op == Op::band) return fold<Bytes, Op::band>;
  return op == Op::bor ? fold<Bytes, Op::bor> : fold<Bytes, Op::bxor>;
}

Reduce logical(Op op) {
  if (op == Op::sum || op == Op::max) return bitwise(Op::bor);
  return bitwise(op == Op::prod || op == Op::min ? Op::band : op);
}

template <class T>
Reduce integer(Op op) {
  using Wrapping = std::make_unsigned_t<T>;
  switch (op) {
    case Op::sum:
      return fold<Plain<Wrapping>, Op::sum>;
    case Op::prod:
      return multiply<Wrapping>;
    case Op::min:
      return fold<Plain<T>, Op::min>;
    case Op::max:
      return fold<Plain<T>, Op::max>;
    default:
      return bitwise(op);
  }
}

template <class Type>
Reduce floating(Op op) {
  switch (op) {
    case Op::sum:
      return fold<Type, Op::sum>;
    case Op::prod:
      return fold<Type, Op::prod>;
    case Op::min:
      return fold<Type, Op::min>;
    case Op::max:
      return fold<Type, Op::max>;
    default:
      return fold<Type, Op::avg>;
  }
}

template <class T>
Reduce complex(Op op) {
  return op == Op::prod ? multiply<Complex<T>> : floating<Plain<T>>(op);
}

Reduce choose(DType dtype, Op op) {
  // Indexed by DType.
  static constexpr std::array by_dtype{
      logical,
      integer<std::int8_t>,
      integer<std::int16_t>,
      integer<std::int32_t>,
      integer<std::int64_t>,
      integer<std::uint8_t>,
      integer<std::uint16_t>,
      integer<std::uint32_t>,
      integer<std::uint64_t>,
      floating<Half>,
      floating<Brain>,
      floating<Plain<float>>,
      floating<Plain<double>>,
      complex<float>,
      complex<double>,
  };
  return by_dtype[static_cast<std::size_t>(dtype)](op);
}

const char* target_name() { return hwy::TargetName(HWY_TARGET); }

}  // namespace
}  // namespace shoal::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shoal::kernels {

HWY_EXPORT(choose);
HWY_EXPORT(target_name);

Reduce reducer(DType dtype, Op op) { return HWY_DYNAMIC_DISPATCH(choose)(dtype, op); }

const char* vector_target() { return HWY_DYNAMIC_DISPATCH(target_name)(); }

}  // namespace shoal::kernels
#endif
