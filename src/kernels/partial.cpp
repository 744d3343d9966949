#include "kernels/partial.h"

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
HWY_EXPORT(conclude_elements);

void Partial::widen(std::byte* to, const std::byte* from, std::size_t count) const {
  HWY_DYNAMIC_DISPATCH(widen_elements)(dtype_, to, from, count);
}

void Partial::conclude(std::byte* to, const std::byte* from, std::size_t count) const {
  if (op_ != Op::avg && !widens()) return;
  HWY_DYNAMIC_DISPATCH(conclude_elements)(dtype_, to, from, count, op_ == Op::avg ? sources_ : 1);
}

}  // namespace shoal::kernels
#endif
