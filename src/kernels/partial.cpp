#include "kernels/partial.h"

#include "kernels/dtype.h"
#include "kernels/reduce.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/partial.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h must come first.
#include <hwy/highway.h>

#include "kernels/lanes_inl.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::kernels::HWY_NAMESPACE {
namespace {

template <class To, class From, class D>
HWY_INLINE void convert_one_vector(D d, std::byte* to, const std::byte* from, std::size_t at,
                                   std::size_t divisor) {
  auto value = From::load(d, from + (at * From::bytes));
  if (divisor != 1) value = hn::Div(value, hn::Set(d, static_cast<hn::TFromD<D>>(divisor)));
  To::store(To::pack(d, value), d, to + (at * To::bytes));
}

template <class To, class From>
void convert(std::byte* to, const std::byte* from, std::size_t count, std::size_t divisor) {
  const hn::ScalableTag<typename To::Lane> full;
  const hn::CappedTag<typename To::Lane, 1> single;
  std::size_t at = 0;
  for (; at + hn::Lanes(full) <= count; at += hn::Lanes(full)) {
    convert_one_vector<To, From>(full, to, from, at, divisor);
  }
  for (; at < count; ++at) convert_one_vector<To, From>(single, to, from, at, divisor);
}

void widen_elements(DType dtype, std::byte* to, const std::byte* from, std::size_t count) {
  if (dtype == DType::float16) return convert<Plain<float>, Half>(to, from, count, 1);
  convert<Plain<float>, Brain>(to, from, count, 1);
}

template <class From, class D>
HWY_INLINE void fold_wide_vector(D d, Op op, std::byte* to, const std::byte* carry, Sources inputs,
                                 std::size_t at) {
  using Wide = Plain<float>;
  auto total = carry != nullptr ? Wide::load(d, carry + (at * Wide::bytes))
                                : From::load(d, inputs[0] + (at * From::bytes));
  for (const std::byte* input : inputs.subspan(carry != nullptr ? 0 : 1)) {
    const auto value = From::load(d, input + (at * From::bytes));
    total = op == Op::prod ? hn::Mul(total, value) : hn::Add(total, value);
  }
  Wide::store(total, d, to + (at * Wide::bytes));
}

template <class From>
void fold_wide(Op op, std::byte* to, const std::byte* carry, Sources inputs, std::size_t count) {
  const hn::ScalableTag<float> full;
  const hn::CappedTag<float, 1> single;
  std::size_t at = 0;
  for (; at + hn::Lanes(full) <= count; at += hn::Lanes(full)) {
    fold_wide_vector<From>(full, op, to, carry, inputs, at);
  }
  for (; at < count; ++at) fold_wide_vector<From>(single, op, to, carry, inputs, at);
}

void fold_elements(DType dtype, Op op, std::byte* to, const std::byte* carry, Sources inputs,
                   std::size_t count) {
  (dtype == DType::float16 ? fold_wide<Half> : fold_wide<Brain>)(op, to, carry, inputs, count);
}

void conclude_elements(DType dtype, std::byte* to, const std::byte* from, std::size_t count,
                       std::size_t divisor) {
  const std::size_t lanes = dtype == DType::complex64 || dtype == DType::complex128 ? 2 : 1;
  switch (dtype) {
    case DType::float16:
      return convert<Half, Plain<float>>(to, from, count, divisor);
    case DType::bfloat16:
      return convert<Brain, Plain<float>>(to, from, count, divisor);
    case DType::float32:
    case DType::complex64:
      return convert<Plain<float>, Plain<float>>(to, from, lanes * count, divisor);
    default:
      return convert<Plain<double>, Plain<double>>(to, from, lanes * count, divisor);
  }
}

}  // namespace
}  // namespace shoal::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shoal::kernels {

HWY_EXPORT(widen_elements);
HWY_EXPORT(fold_elements);
HWY_EXPORT(conclude_elements);

void Partial::widen(std::byte* to, const std::byte* from, std::size_t count) const {
  HWY_DYNAMIC_DISPATCH(widen_elements)(dtype_, to, from, count);
}

void Partial::fold(std::byte* to, const std::byte* carry,
                   std::span<const std::byte*> spare_and_inputs, std::size_t count) const {
  const Sources inputs = spare_and_inputs.subspan(1);
  if (widens()) return HWY_DYNAMIC_DISPATCH(fold_elements)(dtype_, op(), to, carry, inputs, count);
  spare_and_inputs.front() = carry;
  reducer(dtype_, op())(carry != nullptr ? spare_and_inputs : inputs, {&to, 1},
                        count * size_of(dtype_));
}

void Partial::conclude(std::byte* to, const std::byte* from, std::size_t count) const {
  if (op_ != Op::avg && !widens()) return;
  HWY_DYNAMIC_DISPATCH(conclude_elements)(dtype_, to, from, count, op_ == Op::avg ? sources_ : 1);
}

}  // namespace shoal::kernels
#endif
