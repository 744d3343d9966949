#include "comm/call.h"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

namespace shoal::comm {
namespace {

// No array is this long, and multiplying it by an element's size, or by a node's ranks, cannot
// overflow.
constexpr std::uint64_t impossible_count = std::uint64_t{1} << 50U;

template <class... Arguments>
[[noreturn, gnu::cold, gnu::noinline]] void reject(std::string_view called,
                                                   fmt::format_string<Arguments...> format,
                                                   Arguments... arguments) {
  throw std::invalid_argument(
      fmt::format("{}: {}", called, fmt::format(format, std::move(arguments)...)));
}

// Checks a Call, and fills in its signature on the way.
class Checker {
 public:
  Checker(const Call& call, int rank, int size, Signature& signature)
      : call_(call), rank_(rank), size_(size), signature_(signature) {}

  void check() {
    switch (call_.operation) {
      case Operation::broadcast:
        return broadcast();
      case Operation::all_reduce:
        return reduce(true);
      case Operation::reduce:
        rooted();
        return reduce(is_root());
      case Operation::all_gather:
      case Operation::gather:
        return gather();
      case Operation::reduce_scatter:
        return reduce_scatter();
      case Operation::all_to_all:
        return all_to_all();
      case Operation::scatter:
        return scatter();
      default:
        return;
    }
  }

 private:
  [[nodiscard]] std::string_view called() const { return name_of(call_.operation); }
  [[nodiscard]] bool is_root() const { return rank_ == call_.root; }

  void rooted() {
    check_rank(called(), "root", call_.root, size_);
    signature_.root = call_.root;
  }

  void sign(const View& view, Form with_extents = Form::shaped) {
    signature_.form = call_.extents.empty() ? Form::flat : with_extents;
    signature_.dtype = view.dtype();
    signature_.count = view.count();
    signature_.shape = call_.shape;
    if (!call_.extents.empty()) signature_.extents = call_.extents;
  }

  void sign_counts(const std::vector<std::size_t>& counts) {
    signature_.form = Form::counted;
    signature_.count = 0;
    signature_.extents.assign(counts.begin(), counts.end());
  }

  void reduction(const View& view) {
    if (!kernels::is_valid(call_.op)) reject(called(), "unknown reduction");
    if (!kernels::supports(view.dtype(), call_.op)) {
      reject(called(), "{} has no reduction \"{}\".{}", kernels::name_of(view.dtype()),
             kernels::name_of(call_.op),
             call_.op == Op::avg ? " Use \"sum\" and divide, or a floating type." : "");
    }
    sign(view);
    signature_.op = call_.op;
  }

  void expect(std::string_view what, const View& view, DType dtype, std::size_t count) const {
    if (view.dtype() == dtype && view.count() == count) return;
    reject(called(), "the {} must be {}, but is {}.", what, describe_array(dtype, count),
           describe_array(view.dtype(), view.count()));
  }

  void expect_output(std::size_t count) const {
    check_output(called(), call_.out);
    expect("output", call_.out, call_.in.dtype(), count);
  }

  [[nodiscard]] std::size_t total_of(const std::vector<std::size_t>& counts) const {
    if (counts.size() != index(size_)) {
      reject(called(), "got {} counts for {} ranks.", counts.size(), size_);
    }
    std::size_t total = 0;
    for (const std::size_t count : counts) {
      if (count >= impossible_count) reject(called(), "the count {} is impossible.", count);
      total += count;
    }
    return total;
  }

  [[nodiscard]] std::size_t equal_part() const {
    if (call_.in.count() % index(size_) != 0) {
      reject(called(), "{} elements do not divide among {} ranks.", call_.in.count(), size_);
    }
    return call_.in.count() / index(size_);
  }

  void reduce(bool has_result) {
    if (!call_.is_out_of_place) {
      (has_result ? check_output : check_input)(called(), call_.out);
      return reduction(call_.out);
    }
    check_input(called(), call_.in);
    reduction(call_.in);
    if (has_result) expect_output(call_.in.count());
  }

  void broadcast() {
    rooted();
    (is_root() ? check_input : check_output)(called(), call_.out);
    sign(call_.out, Form::list);
  }

  void gather() {
    const bool has_root = call_.operation == Operation::gather;
    if (has_root) rooted();
    check_input(called(), call_.in);
    sign(call_.in);
    const bool is_counted = !call_.out_counts.empty();
    const std::size_t total =
        is_counted ? total_of(call_.out_counts) : call_.in.count() * index(size_);
    if (!has_root || is_root()) expect_output(total);
    if (!is_counted) return;
    expect("input", call_.in, call_.in.dtype(), call_.out_counts[index(rank_)]);
    sign_counts(call_.out_counts);
  }

  void reduce_scatter() {
    check_input(called(), call_.in);
    reduction(call_.in);
    if (call_.in_counts.empty()) return expect_output(equal_part());
    expect("input", call_.in, call_.in.dtype(), total_of(call_.in_counts));
    expect_output(call_.in_counts[index(rank_)]);
    sign_counts(call_.in_counts);
  }

  void all_to_all() {
    check_input(called(), call_.in);
    if (call_.in_counts.empty() && call_.out_counts.empty()) {
      expect_output(equal_part() * index(size_));
      return sign(call_.in);
    }
    expect("input", call_.in, call_.in.dtype(), total_of(call_.in_counts));
    expect_output(total_of(call_.out_counts));
    signature_.form = Form::typed;
    signature_.shape = call_.shape;
    signature_.dtype = call_.in.dtype();
  }

  void scatter() {
    rooted();
    check_output(called(), call_.out);
    sign(call_.out);
    if (is_root()) check_input(called(), call_.in);
    if (call_.in_counts.empty()) {
      if (is_root()) expect_output(equal_part());
      return;
    }
    const std::size_t total = total_of(call_.in_counts);
    if (is_root()) expect("input", call_.in, call_.out.dtype(), total);
    expect("output", call_.out, call_.out.dtype(), call_.in_counts[index(rank_)]);
    sign_counts(call_.in_counts);
  }

  const Call& call_;
  int rank_;
  int size_;
  Signature& signature_;
};

Blocks blocks_of(const std::vector<std::size_t>& counts, const View& one_block) {
  return counts.empty() ? Blocks(one_block.bytes())
                        : Blocks(counts, kernels::size_of(one_block.dtype()));
}

// A call's input, or a copy of it if writing the output could destroy it before it is read.
class SafeInput {
 public:
  // `harmless` is the one distance from the output's start to the input's at which every byte is
  // read before it is written.
  SafeInput(const Call& call, std::optional<std::ptrdiff_t> harmless) : view_(call.in) {
    if (!call.in.may_overlap(call.out)) return;
    if (call.in.contiguous() && call.out.contiguous() &&
        call.in.data() - call.out.data() == harmless) {
      return;
    }
    copy_.resize(call.in.bytes());
    call.in.read(0, copy_.size(), copy_.data());
    view_ = View(copy_.data(), call.in.count(), call.in.dtype());
  }

  [[nodiscard]] const View& view() const { return view_; }

 private:
  std::vector<std::byte> copy_;
  View view_;
};

std::ptrdiff_t start_of(const Blocks& blocks, int rank) {
  return static_cast<std::ptrdiff_t>(blocks[rank].offset);
}

// A hash of the whole list could not let a flat array match any shape. So the ranks find the
// largest and the smallest code of each array, leaving out the flat ones.
[[gnu::noinline]] void compare_shapes(Collectives& group, const Call& call) {
  std::vector<std::uint64_t> bounds;
  for (const Shape shape : call.shapes) {
    bounds.insert(bounds.end(), {shape.code(), shape.code() == 0 ? 0 : ~shape.code()});
  }
  const View of_ranks = Buffer(bounds);
  group.reduce(of_ranks, of_ranks, Op::max, std::nullopt);
  for (std::size_t at = 0; at < call.shapes.size(); ++at) {
    const Shape one = Shape::from_code(bounds[2 * at]);
    const Shape other = Shape::from_code(~bounds[(2 * at) + 1]);
    if (one.code() == 0 || one.matches(other)) continue;
    const std::vector<Shape> all = group.all_gather_value(call.shapes[at]);
    const auto passed = [&](Shape shape) {
      return fmt::format("rank {} passed {}",
                         std::ranges::find(all, shape.code(), &Shape::code) - all.begin(),
                         describe_list_extent(call.extents[at], shape));
    };
    group.channel().fail(
        FailureKind::mismatch, group.rank(),
        fmt::format("as array {} of the list, {}, but {}.", at, passed(one), passed(other)));
  }
}

void execute_reduce(Collectives& group, const Call& call, std::optional<int> root) {
  if (!call.is_out_of_place) return group.reduce(call.out, call.out, call.op, root);
  group.reduce(SafeInput(call, 0).view(), call.out, call.op, root);
}

[[gnu::noinline]] void execute_gather(Collectives& group, const Call& call,
                                      std::optional<int> root) {
  const Blocks blocks = blocks_of(call.out_counts, call.in);
  const SafeInput in(call, start_of(blocks, group.rank()));
  group.gather(in.view(), call.out, blocks, root);
}

[[gnu::noinline]] void execute_scatter(Collectives& group, const Call& call) {
  const Blocks blocks = blocks_of(call.in_counts, call.out);
  const SafeInput in(call, -start_of(blocks, group.rank()));
  if (call.operation == Operation::scatter)
    return group.scatter(in.view(), call.out, blocks, call.root);
  group.reduce_scatter(in.view(), call.out, blocks, call.op);
}

[[gnu::noinline]] void execute_all_to_all(Collectives& group, const Call& call) {
  if (call.in_counts.empty()) return group.all_to_all(SafeInput(call, 0).view(), call.out);
  group.all_to_all(SafeInput(call, std::nullopt).view(), call.out, call.in_counts, call.out_counts);
}

}  // namespace

void check_rank(std::string_view called, std::string_view what, int rank, int size) {
  if (rank < 0 || rank >= size) {
    reject(called, "{} {} is out of range; the group has ranks 0 to {}.", what, rank, size - 1);
  }
}

void check_input(std::string_view called, const View& view) {
  if (!kernels::is_valid(view.dtype())) reject(called, "unknown dtype");
  if (view.count() >= impossible_count) reject(called, "the count {} is impossible.", view.count());
  if (view.count() > 0 && view.contiguous() && view.data() == nullptr) {
    reject(called, "the array's data is null.");
  }
}

void check_output(std::string_view called, const View& view) {
  check_input(called, view);
  if (!view.contiguous() && view.may_overlap_itself()) {
    reject(called, "elements of the output share memory, as in a broadcast view. Pass a copy.");
  }
}

Signature empty_signature(DType dtype, std::span<const std::uint64_t> shape) {
  Signature signature{
      .operation = Operation::empty, .form = Form::flat, .dtype = dtype, .count = 1};
  for (const std::uint64_t extent : shape) {
    // An absurd size saturates, and is refused like any other that does not fit in memory.
    if (__builtin_mul_overflow(signature.count, extent, &signature.count) ||
        signature.count > impossible_count) {
      signature.count = impossible_count;
    }
  }
  if (shape.size() > 1) {
    signature.form = Form::shaped;
    signature.extents.assign(shape.begin(), shape.end());
  }
  return signature;
}

Signature check(const Call& call, int rank, int size) {
  Signature signature{.operation = call.operation};
  Checker(call, rank, size, signature).check();
  return signature;
}

// The others have several exchanges, or may copy their input first.
bool starts_early(const Call& call) {
  const bool is_uneven = call.operation == Operation::all_to_all && !call.in_counts.empty();
  return call.shapes.empty() && !is_uneven &&
         (call.in.count() == 0 || !call.in.may_overlap(call.out));
}

void execute(Collectives& group, const Call& call) {
  if (call.timeout) group.channel().set_call_timeout(call.timeout);
  switch (call.operation) {
    case Operation::broadcast:
      if (!call.shapes.empty()) compare_shapes(group, call);
      return group.broadcast(call.out, call.root);
    case Operation::all_reduce:
      return execute_reduce(group, call, std::nullopt);
    case Operation::reduce:
      return execute_reduce(group, call, call.root);
    case Operation::all_gather:
      return execute_gather(group, call, std::nullopt);
    case Operation::gather:
      return execute_gather(group, call, call.root);
    case Operation::reduce_scatter:
    case Operation::scatter:
      return execute_scatter(group, call);
    case Operation::all_to_all:
      return execute_all_to_all(group, call);
    default:
      return group.barrier();
  }
}

}  // namespace shoal::comm
