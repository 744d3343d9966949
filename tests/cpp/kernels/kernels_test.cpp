#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <span>

#include "kernels/copy.h"
#include "kernels/dtype.h"
#include "kernels/reduce.h"
#include "support/serial.h"

namespace shoal::test {
namespace {

class Kernels : public testing::TestWithParam<std::int64_t> {
 protected:
  void SetUp() override {
    hwy::SetSupportedTargetsForTest(GetParam());
    ASSERT_STREQ(kernels::vector_target(), hwy::TargetName(GetParam()));
  }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

INSTANTIATE_TEST_SUITE_P(EveryTarget, Kernels,
                         testing::ValuesIn(hwy::SupportedAndGeneratedTargets()),
                         [](const auto& each) { return hwy::TargetName(each.param); });

template <class T>
std::vector<T> reduced(DType dtype, Op op, const std::vector<std::vector<T>>& inputs) {
  std::vector<const std::byte*> sources;
  sources.reserve(inputs.size());
  for (const auto& input : inputs) sources.push_back(std::as_bytes(std::span(input)).data());
  std::vector<T> result(inputs[0].size());
  std::byte* target = std::as_writable_bytes(std::span(result)).data();
  kernels::reducer(dtype, op)(sources, {&target, 1}, result.size() * sizeof(T));
  return result;
}

// Puts `bytes` at an odd address, between two guard bytes.
Bytes guarded(Bytes bytes) {
  bytes.insert(bytes.begin(), std::byte{0x5a});
  bytes.push_back(std::byte{0xa5});
  return bytes;
}

TEST_P(Kernels, every_reduction_equals_the_serial_loop_in_every_target_array) {
  std::uint64_t seed = 0;
  for (const auto& [dtype, op] : all_reductions()) {
    for (const std::size_t count : {0, 1, 7, 16, 63, 64, 65, 257, 1031}) {
      std::vector<Bytes> inputs(1 + (++seed % 5));
      for (Bytes& input : inputs) input = random_elements(dtype, count, ++seed);
      const Bytes expected = guarded(serial_reduce(dtype, op, inputs));
      std::vector<std::byte*> arrays;
      for (Bytes& input : inputs) {
        input = guarded(input);
        arrays.push_back(&input[1]);
      }
      kernels::reducer(dtype, op)(arrays, arrays, count * kernels::size_of(dtype));
      for (const Bytes& result : inputs) {
        ASSERT_EQ(result, expected) << kernels::name_of(dtype) << " " << kernels::name_of(op);
      }
    }
  }
}

TEST_P(Kernels, narrow_floats_round_to_nearest_even_over_their_whole_range) {
  std::vector<std::uint16_t> all(1U << 16U);
  for (std::size_t bits = 0; bits < all.size(); ++bits)
    all[bits] = static_cast<std::uint16_t>(bits);
  for (const DType dtype : {DType::float16, DType::bfloat16}) {
    for (const float factor : {1.0F, 1.5F, 0.5F, 0.75F, 3.0F, 1.0078125F, 0x1p-12F}) {
      const std::vector<std::uint16_t> factors(all.size(), narrow(dtype, factor));
      const auto products = reduced<std::uint16_t>(dtype, Op::prod, {all, factors});
      for (const std::uint16_t bits : all) {
        const float exact = widen(dtype, bits) * factor;
        ASSERT_TRUE(std::isnan(exact) ? std::isnan(widen(dtype, products[bits]))
                                      : products[bits] == narrow(dtype, exact))
            << kernels::name_of(dtype) << " " << bits << " times " << factor;
      }
    }
  }
}

TEST_P(Kernels, narrow_sums_accumulate_in_float32) {
  // Adding in bfloat16 would stall at 256.
  const std::vector<std::vector<std::uint16_t>> ones(1024, std::vector<std::uint16_t>(70, 0x3f80));
  EXPECT_EQ(reduced(DType::bfloat16, Op::sum, ones), std::vector<std::uint16_t>(70, 0x4480));
}

TEST_P(Kernels, nan_wins_min_and_max_from_any_rank) {
  for (const Op op : {Op::min, Op::max}) {
    for (std::size_t rank = 0; rank < 3; ++rank) {
      std::vector<std::vector<float>> inputs{3, std::vector<float>(99, 1.0F)};
      inputs[rank].assign(99, std::nanf(""));
      for (const float result : reduced(DType::float32, op, inputs))
        ASSERT_TRUE(std::isnan(result));
    }
  }
}

TEST_P(Kernels, restaging_passes_bytes_along) {
  for (const std::size_t bytes : {0, 1, 63, 64, 1000}) {
    const Bytes from = guarded(random_elements(DType::uint8, bytes, 1));
    const Bytes old = guarded(random_elements(DType::uint8, bytes, 2));
    Bytes staged = old;
    Bytes to = guarded(Bytes(bytes));
    kernels::restage(&to[1], &staged[1], &from[1], bytes);
    EXPECT_EQ(to, old);
    EXPECT_EQ(staged, from);
  }
}

TEST_P(Kernels, copies_move_exactly_their_bytes_at_any_alignment) {
  using Copy = void (*)(std::byte*, std::byte*, std::size_t);
  const std::array<Copy, 4> copies{
      [](auto* to, auto* from, auto bytes) { kernels::copy(to, from, bytes); },
      [](auto* to, auto* from, auto bytes) { kernels::copy_uncached(to, from, bytes); },
      kernels::take, kernels::take_uncached};
  for (const Copy copy : copies) {
    for (const std::ptrdiff_t bytes : {0, 1, 255, 256, 257, 320, 2049, 4097, 8192, 10001}) {
      for (std::ptrdiff_t shift = 0; shift < 64; ++shift) {
        const Bytes original = random_elements(DType::uint8, bytes + 128, shift);
        Bytes from = original;
        Bytes to(from.size());
        Bytes expected = to;
        std::copy_n(from.begin() + 3, bytes, expected.begin() + shift);
        copy(&to[shift], &from[3], bytes);
        ASSERT_EQ(to, expected);
        std::copy_n(original.begin() + 3, bytes, from.begin() + 3);
        ASSERT_EQ(from, original) << "wrote outside the source";
      }
    }
  }
}

}  // namespace
}  // namespace shoal::test
