// Compares every collective with a serial result. All ranks draw the same cases from one seed, and
// each lays its arrays out in its own way.
#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <set>

#include "ranks.h"
#include "serial.h"

namespace shoal::test {
namespace {

using comm::Call;
using comm::index;
using comm::Operation;
using comm::View;

enum class Layout : std::uint8_t { plain, shared, strided };

// Holds `contents` in private memory, in `arena`, or backwards at every other position.
class Array {
 public:
  Array(const Bytes& contents, DType dtype, Layout layout, std::byte* arena)
      : element_(kernels::size_of(dtype)), count_(contents.size() / element_), layout_(layout) {
    storage_.resize(layout == Layout::strided ? (2 * contents.size()) + element_ : contents.size());
    first_ = layout == Layout::shared ? arena : storage_.data();
    view_ = View(first_, count_, dtype);
    if (layout == Layout::strided) {
      view_ = View::strided(address(0), dtype, std::array{static_cast<std::int64_t>(count_)},
                            std::array{-2 * static_cast<std::int64_t>(element_)});
    }
    for (std::size_t at = 0; at < count_; ++at) {
      std::copy_n(&contents[at * element_], element_, address(at));
    }
  }

  [[nodiscard]] const View& view() const { return view_; }

  // Also expects the gaps of a strided array to be untouched.
  [[nodiscard]] Bytes contents() const {
    Bytes bytes(count_ * element_);
    bool gaps_are_clear = true;
    for (std::size_t at = 0; at < bytes.size(); ++at) {
      const std::byte* byte = address(at / element_) + (at % element_);
      bytes[at] = *byte;
      if (layout_ == Layout::strided && *(byte - element_) != std::byte{}) gaps_are_clear = false;
    }
    EXPECT_TRUE(gaps_are_clear);
    return bytes;
  }

 private:
  [[nodiscard]] std::byte* address(std::size_t position) const {
    return first_ + (element_ * (layout_ == Layout::strided ? 2 * (count_ - position) : position));
  }

  std::size_t element_;
  std::size_t count_;
  Layout layout_;
  Bytes storage_;
  std::byte* first_;
  View view_;
};

using Sizes = std::vector<std::size_t>;

std::size_t sum(const Sizes& counts, int end) {
  return std::accumulate(counts.begin(), counts.begin() + end, std::size_t{0});
}

class Trial {
 public:
  Trial(const Group& group, std::size_t most_bytes)
      : group_(*comm::GroupAccess::unwrap(group)),
        me_(group.rank()),
        size_(group.size()),
        arena_(group.empty<std::byte>((3 * most_bytes) + 4096)) {}

  // Runs all operations on about `count` elements.
  void run(DType dtype, Op op, std::size_t count) {
    SCOPED_TRACE(fmt::format("rank {}: {} {}[{}]", me_, kernels::name_of(op),
                             kernels::name_of(dtype), count));
    dtype_ = dtype;
    op_ = op;
    root_ = static_cast<int>(random_() % index(size_));
    in_place(count);
    const std::size_t part = (count + index(size_) - 1) / index(size_);
    const Sizes even(index(size_), part);
    gathers(even, false);
    gathers(uneven(part), true);
    scatters(even, false);
    scatters(uneven(part), true);
    std::vector<Sizes> matrix(index(size_), even);
    all_to_all(matrix, false);
    for (Sizes& row : matrix) row = uneven(part);
    all_to_all(matrix, true);
  }

 private:
  Sizes uneven(std::size_t part) {
    Sizes counts(index(size_));
    for (std::size_t& count : counts) count = random_() % 4 == 0 ? 0 : random_() % ((2 * part) + 1);
    return counts;
  }

  std::vector<Bytes> inputs(const Sizes& counts) {
    std::vector<Bytes> all;
    for (const std::size_t count : counts) all.push_back(random_elements(dtype_, count, random_()));
    return all;
  }

  [[nodiscard]] Bytes block(const Bytes& bytes, const Sizes& counts, int rank) const {
    const auto at = [&](int end) {
      return bytes.begin() +
             static_cast<std::ptrdiff_t>(sum(counts, end) * kernels::size_of(dtype_));
    };
    return {at(rank), at(rank + 1)};
  }

  // Half of the time all ranks use the same layout.
  Layout layout() {
    const std::uint64_t draw = random_();
    return static_cast<Layout>((draw >> (draw % 2 == 0 ? 8 : 8 + (4 * me_))) % 3);
  }

  void call(const Call& call) {
    if (random_() % 4 == 0) return group_.submit(call)->wait();
    group_.run(call);
  }

  void check_in_place(Operation operation, const Bytes& input, const Bytes& expected) {
    const Array data(input, dtype_, layout(), &arena_[16 * index(me_)]);
    call(Call(operation, {}, data.view(), root_, op_));
    EXPECT_TRUE(data.contents() == expected) << comm::name_of(operation);
  }

  void check(Operation operation, const Bytes& input, const Bytes& expected, Sizes in_counts = {},
             Sizes out_counts = {}) {
    const Array in(input, dtype_, layout(), &arena_[16 * index(me_)]);
    const Array out(Bytes(expected.size()), dtype_,
                    layout() == Layout::strided ? Layout::strided : Layout::plain, nullptr);
    Call full(operation, in.view(), out.view(), root_, op_);
    full.in_counts = std::move(in_counts);
    full.out_counts = std::move(out_counts);
    call(full);
    EXPECT_TRUE(out.contents() == expected) << comm::name_of(operation);
    EXPECT_TRUE(in.contents() == input) << comm::name_of(operation) << " changed its input";
  }

  void in_place(std::size_t count) {
    const auto all = inputs(Sizes(index(size_), count));
    const Bytes& mine = all[index(me_)];
    const Bytes total = serial_reduce(dtype_, op_, all, group_.roster());
    check_in_place(Operation::all_reduce, mine, total);
    check_in_place(Operation::reduce, mine, me_ == root_ ? total : mine);
    check_in_place(Operation::broadcast, mine, all[index(root_)]);
  }

  void gathers(const Sizes& counts, bool counted) {
    const auto all = inputs(counts);
    Bytes joined;
    for (const Bytes& each : all) joined.insert(joined.end(), each.begin(), each.end());
    check(Operation::all_gather, all[index(me_)], joined, {}, counted ? counts : Sizes());
    if (!counted) check(Operation::gather, all[index(me_)], me_ == root_ ? joined : Bytes());
  }

  void scatters(const Sizes& counts, bool counted) {
    const auto all = inputs(Sizes(index(size_), sum(counts, size_)));
    const Bytes& mine = all[index(me_)];
    check(Operation::reduce_scatter, mine,
          block(serial_reduce(dtype_, op_, all, group_.roster()), counts, me_),
          counted ? counts : Sizes());
    if (!counted) {
      check(Operation::scatter, me_ == root_ ? mine : Bytes(),
            block(all[index(root_)], counts, me_));
    }
  }

  // Rank r sends matrix[r][s] elements to rank s.
  void all_to_all(const std::vector<Sizes>& matrix, bool counted) {
    Sizes totals;
    for (const Sizes& row : matrix) totals.push_back(sum(row, size_));
    const auto all = inputs(totals);
    Bytes expected;
    Sizes column;
    for (std::size_t peer = 0; peer < all.size(); ++peer) {
      const Bytes part = block(all[peer], matrix[peer], me_);
      expected.insert(expected.end(), part.begin(), part.end());
      column.push_back(matrix[peer][index(me_)]);
    }
    check(Operation::all_to_all, all[index(me_)], expected, counted ? matrix[index(me_)] : Sizes(),
          counted ? column : Sizes());
  }

  comm::Communicator& group_;
  int me_;
  int size_;
  SharedArray<std::byte> arena_;
  std::mt19937_64 random_{20261225};  // NOLINT(bugprone-random-generator-seed)
  DType dtype_{};
  Op op_{};
  int root_ = 0;
};

// The sizes in bytes at which an algorithm changes or takes one more round.
std::set<std::size_t> boundaries(const comm::Tuning& tuning, int ranks) {
  const std::size_t round = tuning.slice * index(ranks);
  return {0, 32, 32 * index(ranks), tuning.whole_limit, tuning.piece, round, 2 * round};
}

class Collectives : public testing::TestWithParam<Job> {
 protected:
  static void run_ranks(const comm::Tuning& tuning, const std::function<void(const Group&)>& body) {
    test::run_ranks({.ranks = GetParam().ranks, .spread = GetParam().spread, .tuning = tuning},
                    body);
  }
  static void try_real_boundaries(bool crowded);
};

INSTANTIATE_TEST_SUITE_P(Ranks, Collectives,
                         testing::Values(Job{1}, Job{2}, Job{3}, Job{5}, Job{8},
                                         Job{2, Spread::apart}, Job{3, Spread::apart},
                                         Job{5, Spread::dealt}, Job{5, Spread::pairs}),
                         [](const auto& job) {
                           return fmt::format("{}_{}", job.param.ranks,
                                              testing::PrintToString(job.param.spread));
                         });

TEST_P(Collectives, every_type_and_reduction_equals_the_serial_result_around_every_boundary) {
  run_ranks(tiny_tuning, [](const Group& group) {
    auto sizes = boundaries(tiny_tuning, group.size());
    sizes.insert(11 * tiny_tuning.piece * index(group.size()));  // Windows are reused.
    Trial trial(group, *sizes.rbegin());
    std::size_t nudge = 0;
    for (const auto& [dtype, op] : all_reductions()) {
      ++nudge;
      for (const std::size_t bytes : sizes) {
        const std::size_t count = (bytes / kernels::size_of(dtype)) + (nudge % 3);
        trial.run(dtype, op, std::max<std::size_t>(count, 1) - 1);
        if (testing::Test::HasFailure()) return;
      }
    }
  });
}

void Collectives::try_real_boundaries(bool crowded) {
  const comm::Tuning tuning = comm::choose_tuning(GetParam().ranks, crowded);
  run_ranks(tuning, [&](const Group& group) {
    auto sizes = boundaries(tuning, group.size());
    const std::size_t nodes = index(roster_of(group).node_count());
    if (nodes > 1) sizes.insert({tuning.packet, tuning.packet * nodes});
    Trial trial(group, *sizes.rbegin());
    for (const std::size_t bytes : sizes) {
      trial.run(DType::float32, Op::sum, bytes / 4);
      trial.run(DType::float64, Op::avg, (bytes / 8) + 1);
    }
  });
}

TEST_P(Collectives, results_hold_at_the_boundaries_for_a_cpu_per_rank) {
  try_real_boundaries(false);
}

TEST_P(Collectives, results_hold_at_the_boundaries_for_more_ranks_than_cpus) {
  try_real_boundaries(true);
}

}  // namespace
}  // namespace shoal::test
