#include "support/serial.h"

#include <algorithm>
#include <cmath>
#include <complex>
#include <cstring>
#include <limits>
#include <random>

#include "kernels/dtype.h"

namespace shoal::test {
namespace {

struct Format {
  int fraction_bits;
  int bias;

  explicit Format(DType dtype)
      : fraction_bits(dtype == DType::float16 ? 10 : 7), bias(dtype == DType::float16 ? 15 : 127) {}
  [[nodiscard]] int infinity() const { return ((2 * bias) + 1) << fraction_bits; }
};

template <class T>
T load(const Bytes& bytes, std::size_t position) {
  T value{};
  std::memcpy(&value, &bytes[position * sizeof(T)], sizeof(T));
  return value;
}

template <class T>
void store(Bytes& bytes, std::size_t position, T value) {
  std::memcpy(&bytes[position * sizeof(T)], &value, sizeof(T));
}

template <std::integral T>
T apply(Op op, T a, T b) {
  const auto wide = [](T value) { return static_cast<std::uint64_t>(value); };
  switch (op) {
    case Op::sum:
      return static_cast<T>(wide(a) + wide(b));
    case Op::prod:
      return static_cast<T>(wide(a) * wide(b));
    case Op::min:
      return std::min(a, b);
    case Op::max:
      return std::max(a, b);
    case Op::band:
      return static_cast<T>(a & b);
    default:
      return static_cast<T>(op == Op::bor ? a | b : a ^ b);
  }
}

template <std::floating_point T>
T apply(Op op, T a, T b) {
  if (op == Op::min) return std::min(a, b);
  if (op == Op::max) return std::max(a, b);
  return op == Op::prod ? a * b : a + b;
}

template <class T>
std::complex<T> apply(Op op, std::complex<T> a, std::complex<T> b) {
  return op == Op::prod ? a * b : a + b;
}

// Elements are kept as `Stored` and computed as `T`.
template <class T, class Stored = T>
Bytes fold(DType dtype, Op op, const std::vector<Bytes>& inputs, const comm::RankMap& rank_map) {
  constexpr bool is_narrow = !std::same_as<T, Stored>;
  Bytes result(inputs[0].size());
  for (std::size_t at = 0; at < result.size() / sizeof(Stored); ++at) {
    const auto value_of = [&](int rank) -> T {
      const auto stored = load<Stored>(inputs[comm::index(rank)], at);
      if constexpr (is_narrow) {
        return widen(dtype, stored);
      } else {
        return stored;
      }
    };
    T total{};
    for (int node = 0; node < rank_map.node_count(); ++node) {
      T part = value_of(rank_map.leader_of(node));
      for (const int rank : std::span(rank_map.ranks_on(node)).subspan(1)) {
        part = apply(op, part, value_of(rank));
      }
      total = node == 0 ? part : apply(op, total, part);
    }
    if constexpr (!std::integral<T>) {
      if (op == Op::avg) total /= static_cast<decltype(std::real(total))>(inputs.size());
    }
    if constexpr (is_narrow) {
      store(result, at, narrow(dtype, total));
    } else {
      store(result, at, total);
    }
  }
  return result;
}

}  // namespace

float widen(DType dtype, std::uint16_t bits) {
  const Format format(dtype);
  const int size = bits & 0x7fff;
  const int exponent = size >> format.fraction_bits;
  const int fraction = size - (exponent << format.fraction_bits);
  double value = std::ldexp(fraction + (exponent > 0 ? 1 << format.fraction_bits : 0),
                            std::max(exponent, 1) - format.bias - format.fraction_bits);
  if (size >= format.infinity()) value = fraction == 0 ? HUGE_VAL : std::nan("");
  return static_cast<float>(size == bits ? value : -value);
}

std::uint16_t narrow(DType dtype, float value) {
  const Format format(dtype);
  const double size = std::abs(value);
  int bits = format.infinity();
  if (std::isfinite(size)) {
    const int exponent = std::max(std::ilogb(size), 1 - format.bias);
    const double steps = std::nearbyint(std::ldexp(size, format.fraction_bits - exponent));
    bits = std::min(
        bits, ((exponent + format.bias - 1) << format.fraction_bits) + static_cast<int>(steps));
  }
  return static_cast<std::uint16_t>(std::signbit(value) ? bits | 0x8000 : bits);
}

Bytes random_elements(DType dtype, std::size_t count, std::uint64_t seed) {
  std::mt19937_64 random(seed);
  const auto real = [&] {
    return static_cast<double>(static_cast<std::int64_t>(random())) * 0x1p-62;
  };
  Bytes bytes(count * kernels::size_of(dtype));
  const auto fill = [&](auto make) {
    for (std::size_t at = 0; at < bytes.size() / sizeof(make()); ++at) store(bytes, at, make());
  };
  if (dtype == DType::boolean) {
    fill([&] { return random() % 2 == 0; });
  } else if (dtype == DType::float16 || dtype == DType::bfloat16) {
    fill([&] { return narrow(dtype, static_cast<float>(real())); });
  } else if (dtype == DType::float32 || dtype == DType::complex64) {
    fill([&] { return static_cast<float>(real()); });
  } else if (dtype == DType::float64 || dtype == DType::complex128) {
    fill(real);
  } else {
    fill([&] { return static_cast<std::uint8_t>(random()); });
  }
  return bytes;
}

Bytes serial_reduce(DType dtype, Op op, const std::vector<Bytes>& inputs) {
  return serial_reduce(dtype, op, inputs,
                       comm::RankMap(0, std::vector<std::uint64_t>(inputs.size())));
}

Bytes serial_reduce(DType dtype, Op op, const std::vector<Bytes>& inputs,
                    const comm::RankMap& rank_map) {
  static constexpr std::array by_dtype{
      fold<bool>,
      fold<std::int8_t>,
      fold<std::int16_t>,
      fold<std::int32_t>,
      fold<std::int64_t>,
      fold<std::uint8_t>,
      fold<std::uint16_t>,
      fold<std::uint32_t>,
      fold<std::uint64_t>,
      fold<float, std::uint16_t>,
      fold<float, std::uint16_t>,
      fold<float>,
      fold<double>,
      fold<std::complex<float>>,
      fold<std::complex<double>>,
  };
  return by_dtype.at(static_cast<std::size_t>(dtype))(dtype, op, inputs, rank_map);
}

std::vector<std::pair<DType, Op>> all_reductions() {
  std::vector<std::pair<DType, Op>> all;
  for (std::size_t dtype = 0; dtype < kernels::dtypes.size(); ++dtype) {
    for (std::size_t op = 0; op < kernels::op_names.size(); ++op) {
      all.emplace_back(static_cast<DType>(dtype), static_cast<Op>(op));
      if (!kernels::supports(all.back().first, all.back().second)) all.pop_back();
    }
  }
  return all;
}

}  // namespace shoal::test
