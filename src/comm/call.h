#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "comm/coll/collectives.h"
#include "comm/core/signature.h"
#include "comm/core/view.h"
#include "os/clock.h"

namespace shoal::comm {

/// A collective call on arrays that the caller provides.
struct Call {
  // Not an aggregate: GCC clears those with `rep stos`, which costs a tenth of a small call.
  explicit Call(Operation called, View input = {}, View output = {}, int root_rank = 0,
                Op reduction = Op::sum)
      : operation(called),
        op(reduction),
        root(root_rank),
        in(std::move(input)),
        out(std::move(output)) {}

  Operation operation;
  Op op;
  int root;
  /// For all_reduce and reduce: they go from `in` to `out`, and not in place.
  bool is_out_of_place = false;
  View in;
  View out;  ///< The only array of a call that works in place.
  /// The shape of `in`, if the result's layout depends on it. For a broadcast of several arrays,
  /// their list_extent()s.
  std::vector<std::uint64_t> extents;
  /// Of `out`, in a call that works in place, or of each of its arrays.
  Shape shape;
  std::vector<Shape> shapes;
  /// For the uneven forms: how `in` and `out` divide among the ranks.
  std::vector<std::size_t> in_counts;
  std::vector<std::size_t> out_counts;
  std::optional<os::Seconds> timeout;  ///< In place of the group's, on this rank.
};

/// Returns what the other ranks must match. Throws std::invalid_argument if `call` is wrong in
/// itself for `rank` of `size`.
Signature check(const Call& call, int rank, int size);

/// Whether execute() is fit for Channel::start().
bool starts_early(const Call& call);

/// Runs a call that check() has accepted.
void execute(Collectives& group, const Call& call);

// Each of these throws std::invalid_argument, with `called` at the front of the message.

/// `what` is the argument's name, such as "root".
void check_rank(std::string_view called, std::string_view what, int rank, int size);
void check_input(std::string_view called, const View& view);
void check_output(std::string_view called, const View& view);

/// The signature of Group::empty. Its `count` times the size of `dtype` does not overflow.
Signature empty_signature(DType dtype, std::span<const std::uint64_t> shape);

}  // namespace shoal::comm
