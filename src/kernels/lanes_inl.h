// How each element type is loaded into vector lanes and stored again. Highway includes this file
// once per vector target, so its guard toggles.
#if defined(SHOAL_KERNELS_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SHOAL_KERNELS_LANES_INL_H
#undef SHOAL_KERNELS_LANES_INL_H
#else
#define SHOAL_KERNELS_LANES_INL_H
#endif

#include <hwy/highway.h>

#include <cstddef>
#include <cstdint>

HWY_BEFORE_NAMESPACE();
namespace shoal::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// A type that is computed as it is stored.
template <class T>
struct Plain {
  using Lane = T;
  static constexpr std::size_t bytes = sizeof(T);

  template <class D>
  static HWY_INLINE hn::Vec<D> load(D d, const std::byte* from) {
    return hn::LoadU(d, reinterpret_cast<const T*>(from));
  }
  template <class D>
  static HWY_INLINE void store(hn::Vec<D> value, D d, std::byte* to) {
    hn::StoreU(value, d, reinterpret_cast<T*>(to));
  }
  template <class D>
  static HWY_INLINE hn::Vec<D> pack(D /*d*/, hn::Vec<D> value) {
    return value;
  }
};

/// The base of the 16-bit floats, which are computed as float32.
struct Narrow {
  using Lane = float;
  static constexpr std::size_t bytes = 2;

  template <class D>
  static HWY_INLINE auto load_bits(D /*d*/, const std::byte* from) {
    const hn::Rebind<std::uint16_t, D> narrow;
    return hn::PromoteTo(hn::RebindToSigned<D>(),
                         hn::LoadU(narrow, reinterpret_cast<const std::uint16_t*>(from)));
  }
  template <class V, class D>
  static HWY_INLINE void store(V bits, D /*d*/, std::byte* to) {
    hn::StoreU(bits, hn::Rebind<std::uint16_t, D>(), reinterpret_cast<std::uint16_t*>(to));
  }

  /// `bits` shifted right by `Shift`, rounded to nearest even.
  template <int Shift, class DI>
  static HWY_INLINE hn::Vec<DI> round_off(DI di, hn::Vec<DI> bits) {
    const auto odd = hn::And(hn::ShiftRight<Shift>(bits), hn::Set(di, 1));
    return hn::ShiftRight<Shift>(hn::Add(hn::Add(bits, odd), hn::Set(di, (1 << (Shift - 1)) - 1)));
  }
};

/// Rounds by hand, because Highway 1.0 truncates when it narrows to bfloat16.
struct Brain : Narrow {
  template <class D>
  static HWY_INLINE hn::Vec<D> load(D d, const std::byte* from) {
    return hn::BitCast(d, hn::ShiftLeft<16>(load_bits(d, from)));
  }
  template <class D>
  static HWY_INLINE auto pack(D /*d*/, hn::Vec<D> value) {
    const hn::RebindToSigned<D> di;
    const auto bits = hn::BitCast(di, value);
    const auto quiet = hn::Or(hn::ShiftRight<16>(bits), hn::Set(di, 0x40));
    const auto rounded =
        hn::IfThenElse(hn::RebindMask(di, hn::IsNaN(value)), quiet, round_off<16>(di, bits));
    return hn::DemoteTo(hn::Rebind<std::uint16_t, D>(), hn::And(rounded, hn::Set(di, 0xffff)));
  }
};

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2 && !defined(HWY_DISABLE_F16C)

/// Converts with the CPU's own instructions.
struct Half : Narrow {
  template <class D>
  static HWY_INLINE hn::Vec<D> load(D d, const std::byte* from) {
    const auto bits =
        hn::LoadU(hn::Rebind<std::uint16_t, D>(), reinterpret_cast<const std::uint16_t*>(from));
    return hn::PromoteTo(d, hn::BitCast(hn::Rebind<hwy::float16_t, D>(), bits));
  }
  template <class D>
  static HWY_INLINE auto pack(D /*d*/, hn::Vec<D> value) {
    return hn::BitCast(hn::Rebind<std::uint16_t, D>(),
                       hn::DemoteTo(hn::Rebind<hwy::float16_t, D>(), value));
  }
};

#else

/// Converts with integer arithmetic, because Highway's emulation drops infinities and truncates.
struct Half : Narrow {
  static constexpr int bias_gap = (127 - 15) << 23;

  template <class D>
  static HWY_INLINE hn::Vec<D> load(D d, const std::byte* from) {
    const hn::RebindToSigned<D> di;
    const auto bits = load_bits(d, from);
    const auto size = hn::And(bits, hn::Set(di, 0x7fff));
    const auto moved = hn::ShiftLeft<13>(size);
    const auto tiny = hn::BitCast(di, hn::Mul(hn::ConvertTo(d, size), hn::Set(d, 0x1p-24F)));
    auto wide = hn::Add(moved, hn::Set(di, bias_gap));
    wide = hn::IfThenElse(hn::Lt(size, hn::Set(di, 0x0400)), tiny, wide);
    wide = hn::IfThenElse(hn::Gt(size, hn::Set(di, 0x7bff)), hn::Or(moved, hn::Set(di, 0x7f800000)),
                          wide);
    return hn::BitCast(d, hn::Or(wide, hn::ShiftLeft<16>(hn::Xor(bits, size))));
  }
  template <class D>
  static HWY_INLINE auto pack(D d, hn::Vec<D> value) {
    const hn::RebindToSigned<D> di;
    const auto bits = hn::BitCast(di, value);
    const auto size = hn::And(bits, hn::Set(di, 0x7fffffff));
    // Adding 0.5 leaves a subnormal half in the low bits, rounded by the CPU.
    const auto tiny = hn::Sub(hn::BitCast(di, hn::Add(hn::BitCast(d, size), hn::Set(d, 0.5F))),
                              hn::Set(di, 0x3f000000));
    auto half =
        hn::Min(round_off<13>(di, hn::Sub(size, hn::Set(di, bias_gap))), hn::Set(di, 0x7c00));
    half = hn::IfThenElse(hn::Lt(size, hn::Set(di, 0x38800000)), tiny, half);
    half = hn::IfThenElse(hn::Gt(size, hn::Set(di, 0x7f800000)), hn::Set(di, 0x7e00), half);
    const auto sign = hn::And(hn::ShiftRight<16>(bits), hn::Set(di, 0x8000));
    return hn::DemoteTo(hn::Rebind<std::uint16_t, D>(), hn::Or(half, sign));
  }
};

#endif

}  // namespace shoal::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
