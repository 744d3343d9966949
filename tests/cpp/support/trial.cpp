#include "support/trial.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

namespace shoal::test {
namespace {

using comm::Call;
using comm::index;
using comm::Operation;
using comm::View;
using Layout = Trial::Layout;

// Holds `contents` in private memory, in `arena`, or backwards at every other position.
class Array {
 public:
  Array(const Bytes& contents, DType dtype, Layout layout, std::byte* arena)
      : element_(kernels::size_of(dtype)), count_(contents.size() / element_), layout_(layout) {
    storage_.resize(layout == Layout::strided ? (2 * contents.size()) + element_ : contents.size());
    first_ = layout == Layout::shared ? arena : storage_.data();
    view_ = View(first_, count_, dtype);
    if (layout == Layout::strided) {
      view_ =
          View::strided(strided_address(0), dtype, std::array{static_cast<std::int64_t>(count_)},
                        std::array{-2 * static_cast<std::int64_t>(element_)});
    }
    for_each_run([&](std::byte* run, std::size_t offset, std::size_t bytes) {
      std::copy_n(contents.data() + offset, bytes, run);
    });
  }

  [[nodiscard]] const View& view() const { return view_; }

  // Also expects the gaps of a strided array to be untouched.
  [[nodiscard]] Bytes contents() const {
    Bytes bytes(count_ * element_);
    static constexpr std::array<std::byte, 16> zeros{};
    bool gaps_are_clear = true;
    for_each_run([&](const std::byte* run, std::size_t offset, std::size_t length) {
      std::copy_n(run, length, bytes.data() + offset);
      if (layout_ == Layout::strided && !std::equal(run - element_, run, zeros.begin())) {
        gaps_are_clear = false;
      }
    });
    EXPECT_TRUE(gaps_are_clear);
    return bytes;
  }

 private:
  template <class Visit>
  void for_each_run(const Visit& visit) const {
    if (layout_ != Layout::strided) return visit(first_, 0, count_ * element_);
    for (std::size_t at = 0; at < count_; ++at) visit(strided_address(at), at * element_, element_);
  }

  [[nodiscard]] std::byte* strided_address(std::size_t position) const {
    return first_ + (2 * element_ * (count_ - position));
  }

  std::size_t element_;
  std::size_t count_;
  Layout layout_;
  Bytes storage_;
  std::byte* first_;
  View view_;
};

std::size_t sum(const std::vector<std::size_t>& counts, int end) {
  return std::accumulate(counts.begin(), counts.begin() + end, std::size_t{0});
}

}  // namespace

Trial::Trial(const Group& group, std::size_t most_bytes, std::uint64_t seed)
    : group_(comm::GroupAccess::unwrap(group)),
      me_(group.rank()),
      size_(group.size()),
      most_bytes_(most_bytes),
      arena_(group.empty<std::byte>((3 * most_bytes) + 4096)),
      random_(seed) {}

void Trial::run(DType dtype, Op op, std::size_t count) {
  dtype_ = dtype;
  op_ = op;
  for (int kind = 0; kind < kinds; ++kind) run_kind(kind, count);
}

void Trial::run_any() {
  static const auto reductions = all_reductions();
  std::tie(dtype_, op_) = reductions[random_() % reductions.size()];
  const std::size_t limit = most_bytes_ >> (random_() % 10);
  const std::size_t bytes = random_() % (limit + 1);
  run_kind(static_cast<int>(random_() % kinds), bytes / kernels::size_of(dtype_));
}

void Trial::run_kind(int kind, std::size_t count) {
  SCOPED_TRACE(fmt::format("rank {}: {} {}[{}]", me_, kernels::name_of(op_),
                           kernels::name_of(dtype_), count));
  root_ = static_cast<int>(random_() % index(size_));
  const std::size_t part = (count + index(size_) - 1) / index(size_);
  const bool counted = kind % 2 == 1;
  const auto counts = [&] { return counted ? uneven(part) : Sizes(index(size_), part); };
  if (kind < 2) return gathers(counts(), counted);
  if (kind < 4) return scatters(counts(), counted);
  if (kind == 6) return in_place(count);
  std::vector<Sizes> matrix(index(size_));
  std::ranges::generate(matrix, counts);
  all_to_all(matrix, counted);
}

Trial::Sizes Trial::uneven(std::size_t part) {
  Sizes counts(index(size_));
  for (std::size_t& count : counts) count = random_() % 4 == 0 ? 0 : random_() % ((2 * part) + 1);
  return counts;
}

std::vector<Bytes> Trial::inputs(const Sizes& counts) {
  std::vector<Bytes> all;
  for (const std::size_t count : counts) all.push_back(random_elements(dtype_, count, random_()));
  return all;
}

Bytes Trial::block(const Bytes& bytes, const Sizes& counts, int rank) const {
  const auto at = [&](int end) {
    return bytes.begin() + static_cast<std::ptrdiff_t>(sum(counts, end) * kernels::size_of(dtype_));
  };
  return {at(rank), at(rank + 1)};
}

// Half of the time all ranks use the same layout.
Layout Trial::layout() {
  const std::uint64_t draw = random_();
  return static_cast<Layout>((draw >> (draw % 2 == 0 ? 8 : 8 + (4 * (me_ % 14)))) % 3);
}

void Trial::call(const Call& call) {
  if (random_() % 4 == 0) return group_->submit(call)->wait();
  group_->run(call);
}

void Trial::check_in_place(Operation operation, const Bytes& input, const Bytes& expected) {
  const Array data(input, dtype_, layout(), &arena_[16 * index(me_)]);
  call(Call(operation, {}, data.view(), root_, op_));
  EXPECT_TRUE(data.contents() == expected) << comm::name_of(operation);
}

void Trial::check(Operation operation, const Bytes& input, const Bytes& expected, Sizes in_counts,
                  Sizes out_counts) {
  const Array in(input, dtype_, layout(), &arena_[16 * index(me_)]);
  const Array out(Bytes(expected.size()), dtype_,
                  layout() == Layout::strided ? Layout::strided : Layout::plain, nullptr);
  Call full(operation, in.view(), out.view(), root_, op_);
  full.is_out_of_place = operation == Operation::all_reduce || operation == Operation::reduce;
  full.in_counts = std::move(in_counts);
  full.out_counts = std::move(out_counts);
  call(full);
  EXPECT_TRUE(out.contents() == expected) << comm::name_of(operation);
  EXPECT_TRUE(in.contents() == input) << comm::name_of(operation) << " changed its input";
}

void Trial::in_place(std::size_t count) {
  const auto all = inputs(Sizes(index(size_), count));
  const Bytes& mine = all[index(me_)];
  const Bytes total = serial_reduce(dtype_, op_, all, group_->rank_map());
  check_in_place(Operation::all_reduce, mine, total);
  check_in_place(Operation::reduce, mine, me_ == root_ ? total : mine);
  check_in_place(Operation::broadcast, mine, all[index(root_)]);
  if (random_() % 2 == 0) return check(Operation::all_reduce, mine, total);
  check(Operation::reduce, mine, me_ == root_ ? total : Bytes());
}

void Trial::gathers(const Sizes& counts, bool counted) {
  const auto all = inputs(counts);
  Bytes joined;
  for (const Bytes& each : all) joined.insert(joined.end(), each.begin(), each.end());
  check(Operation::all_gather, all[index(me_)], joined, {}, counted ? counts : Sizes());
  check(Operation::gather, all[index(me_)], me_ == root_ ? joined : Bytes(), {},
        counted ? counts : Sizes());
}

void Trial::scatters(const Sizes& counts, bool counted) {
  const auto all = inputs(Sizes(index(size_), sum(counts, size_)));
  const Bytes& mine = all[index(me_)];
  check(Operation::reduce_scatter, mine,
        block(serial_reduce(dtype_, op_, all, group_->rank_map()), counts, me_),
        counted ? counts : Sizes());
  check(Operation::scatter, me_ == root_ ? mine : Bytes(), block(all[index(root_)], counts, me_),
        counted ? counts : Sizes());
}

// Rank r sends matrix[r][s] elements to rank s.
void Trial::all_to_all(const std::vector<Sizes>& matrix, bool counted) {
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

}  // namespace shoal::test
