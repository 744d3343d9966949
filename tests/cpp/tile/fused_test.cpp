#include <gmock/gmock.h>

#include <algorithm>
#include <cfenv>
#include <numeric>
#include <random>

#include "os/wait.h"
#include "tile/fused/casts.h"
#include "tile/fused/executor.h"
#include "tile/fused/loops.h"

namespace shoal::tile {
namespace {

using Extents = std::vector<std::int64_t>;

Loop on_doubles(std::string_view name) {
  return arithmetic_loop(name, DType::float64).value_or(Loop{});
}

Settings with_threads(int threads, std::optional<std::uint64_t> tile_bytes = {}) {
  return {.threads = threads, .tile_bytes = tile_bytes, .work_per_thread = 1};
}

// Small integers in a random layout, with gaps and reversed axes.
class Strided {
 public:
  Strided(const Extents& shape, const std::vector<bool>& is_broadcast, std::mt19937& random)
      : strides_(shape.size()) {
    std::vector<std::size_t> order(shape.size());
    std::iota(order.begin(), order.end(), 0);
    if (random() % 2 == 0) std::ranges::shuffle(order, random);
    std::int64_t size = 1;
    for (const std::size_t axis : order) {
      if (is_broadcast[axis]) continue;
      size *= random() % 6 == 0 ? 2 : 1;
      strides_[axis] = random() % 6 == 0 ? -size : size;
      if (strides_[axis] < 0) first_ += size * (shape[axis] - 1);
      size *= shape[axis];
    }
    values_.resize(size);
    std::ranges::generate(values_, [&] { return static_cast<double>(random() % 9); });
  }

  double& at(const Extents& index) {
    return values_[std::inner_product(index.begin(), index.end(), strides_.begin(), first_)];
  }
  [[nodiscard]] const std::vector<double>& values() const { return values_; }
  Array array() {
    Array made{reinterpret_cast<char*>(&values_[first_]), strides_};
    for (std::int64_t& stride : made.strides) stride *= sizeof(double);
    return made;
  }

 private:
  Extents strides_;
  std::int64_t first_ = 0;
  std::vector<double> values_;
};

template <class Body>
void for_each_index(const Extents& shape, Body body) {
  Extents index(shape.size());
  for (std::size_t axis = 0; axis < shape.size();) {
    body(index);
    for (axis = 0; axis < shape.size() && ++index[axis] == shape[axis]; ++axis) index[axis] = 0;
  }
}

// a = a * b, then the old a is subtracted, and that is summed.
TEST(Fused, any_layout_gives_the_serial_result_also_in_place) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    std::mt19937 random(seed);
    Extents shape(1 + (random() % 3));
    std::ranges::generate(shape, [&] { return std::array{1, 2, 3, 9, 31, 70}[random() % 6]; });
    const auto some_axes = [&] {
      std::vector<bool> chosen(shape.size());
      for (auto&& each : chosen) each = random() % 3 == 0;
      return chosen;
    };
    Strided a(shape, std::vector<bool>(shape.size()), random);
    Strided b(shape, some_axes(), random);
    Strided sums(shape, some_axes(), random);
    Strided products = a;
    Strided expected = sums;
    for_each_index(shape, [&](const Extents& i) { expected.at(i) = 0; });
    for_each_index(
        shape, [&](const Extents& i) { expected.at(i) += (products.at(i) *= b.at(i)) - a.at(i); });

    const Program program{
        .shape = shape,
        .values = {{8, a.array()}, {8, b.array()}, {8, {}, a.array()}, {8}},
        .steps = {{on_doubles("multiply"), {0, 1}, {2}}, {on_doubles("subtract"), {2, 0}, {3}}},
        .reduction = Reduction{3, compensated_sum(DType::float64), sums.array()}};
    execute(program, with_threads(1 + static_cast<int>(seed % 7), 16U << (random() % 10)));
    ASSERT_EQ(a.values(), products.values()) << "seed " << seed;
    ASSERT_EQ(sums.values(), expected.values()) << "seed " << seed;
  }
}

Array dense_array(std::vector<double>& values) {
  return {reinterpret_cast<char*>(values.data()), {8}};
}

TEST(Fused, a_sum_keeps_what_rounding_would_lose_on_any_number_of_threads) {
  std::vector<double> values(300'000, 1.0);
  values.front() = 1e30;
  values.back() = -1e30;
  for (const int threads : {1, 2, 9}) {
    double sum = 0;
    const Program program{
        .shape = {std::ssize(values)},
        .values = {{8, dense_array(values)}, {8}},
        .steps = {{copy_loop(8), {0}, {1}}},
        .reduction =
            Reduction{1, compensated_sum(DType::float64), {reinterpret_cast<char*>(&sum), {0}}}};
    EXPECT_EQ(execute(program, with_threads(threads)).threads, threads);
    EXPECT_EQ(sum, 299'998);
  }
}

TEST(Fused, each_step_gets_its_own_exceptions_from_all_threads) {
  std::vector<double> values(300'000, 1.0);
  values[7] = 1e200;
  values[299'000] = 0;
  const Program program{.shape = {std::ssize(values)},
                        .values = {{8, dense_array(values)}, {8}, {8}, {8}},
                        .steps = {{on_doubles("square"), {0}, {1}},
                                  {on_doubles("add"), {0, 0}, {2}},
                                  {on_doubles("divide"), {0, 2}, {3}}}};
  std::feraiseexcept(FE_DIVBYZERO);
  EXPECT_THAT(execute(program, with_threads(5)).raised,
              testing::ElementsAre(FE_OVERFLOW, 0, FE_INVALID));
}

TEST(Fused, an_interruption_stops_all_threads) {
  double one = 1;
  const Program endless{.shape = {std::int64_t{1} << 50U},
                        .values = {{8, Array{reinterpret_cast<char*>(&one), {0}}}, {8}},
                        .steps = {{on_doubles("square"), {0}, {1}}}};
  os::set_interrupt_check([] { throw std::range_error("interrupted"); });
  EXPECT_THROW(execute(endless, with_threads(6)), std::range_error);
  os::set_interrupt_check(nullptr);
}

TEST(Fused, casts_that_would_lose_a_part_or_depend_on_the_compiler_have_no_loop) {
  EXPECT_TRUE(cast_loop(DType::complex64, DType::boolean));
  EXPECT_TRUE(cast_loop(DType::float64, DType::uint16));
  EXPECT_FALSE(cast_loop(DType::complex64, DType::float32));
  EXPECT_FALSE(cast_loop(DType::float64, DType::uint32));
}

}  // namespace
}  // namespace shoal::tile
