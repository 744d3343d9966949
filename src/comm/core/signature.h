#pragma once

#include <shoal/types.h>

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "comm/core/shape.h"

namespace shoal::comm {

enum class Operation : std::uint8_t {
  join,
  barrier,
  broadcast,
  all_reduce,
  reduce,
  all_gather,
  reduce_scatter,
  all_to_all,
  gather,
  scatter,
  broadcast_object,
  all_gather_object,
  gather_object,
  split,
  empty,
  share,
  grad_sync,
  wait,
  backward,  ///< A barrier that stands for a step of DataParallel among its group's calls.
};

/// How messages write a call.
struct Spelling {
  std::string_view name;
  bool rooted = false;
  bool reduces = false;
};

/// Indexed by Operation.
inline constexpr std::array<Spelling, 19> spellings{{
    {.name = "join"},
    {.name = "barrier"},
    {.name = "broadcast", .rooted = true},
    {.name = "all_reduce", .reduces = true},
    {.name = "reduce", .rooted = true, .reduces = true},
    {.name = "all_gather"},
    {.name = "reduce_scatter", .reduces = true},
    {.name = "all_to_all"},
    {.name = "gather", .rooted = true},
    {.name = "scatter", .rooted = true},
    {.name = "broadcast_object", .rooted = true},
    {.name = "all_gather_object"},
    {.name = "gather_object", .rooted = true},
    {.name = "split"},
    {.name = "empty"},
    {.name = "share", .rooted = true},
    {.name = "GradSync"},
    {.name = "wait"},
    {.name = "DataParallel.backward"},
}};

constexpr const Spelling& spelling_of(Operation operation) {
  return spellings[static_cast<std::size_t>(operation)];
}

constexpr std::string_view name_of(Operation operation) { return spelling_of(operation).name; }

/// What a call says about its array, and so what Signature::extents holds.
enum class Form : std::uint8_t {
  none,     ///< It has none, or only the root knows it.
  number,   ///< It has one of Python's numbers, of any type.
  typed,    ///< A dtype alone.
  flat,     ///< A dtype and a count, and a Shape that a flat array matches too.
  shaped,   ///< Extents: the shape, of two or more axes, which must be the same.
  rows,     ///< Extents: the shape of a row, of which each rank has any number.
  counted,  ///< Extents: a count per rank.
  list,     ///< Extents: the dtype and count of each array, as list_extent() packs them.
};

/// All that the ranks of a collective call must agree on.
struct Signature {
  Operation operation = Operation::barrier;
  Form form = Form::none;
  DType dtype = DType::uint8;
  Op op = Op::sum;
  int root = 0;
  std::uint64_t count = 0;
  std::vector<std::uint64_t> extents{};
  Shape shape{};
};

constexpr std::uint64_t list_extent(DType dtype, std::uint64_t count) {
  return (count << 8U) | static_cast<std::uint8_t>(dtype);
}

/// The array that list_extent() has packed.
inline std::string describe_list_extent(std::uint64_t extent, Shape shape = {}) {
  return describe_array(static_cast<DType>(extent & 0xffU), extent >> 8U, shape);
}

/// A signature in a fixed size, which travels in the cache line of the call's flag.
struct Fingerprint {
  Operation operation;
  Form form;
  DType dtype;
  Op op;
  std::int32_t root;
  std::uint64_t count;
  std::uint64_t extents_hash;  ///< In the flat form, the code of the shape.

  bool operator==(const Fingerprint&) const = default;

  [[nodiscard]] Shape shape() const {
    return form == Form::flat ? Shape::from_code(extents_hash) : Shape();
  }

  /// Whether the two calls go together. One with a flat array can match two that do not.
  [[nodiscard]] bool matches(Fingerprint other) const {
    if (form == Form::flat && shape().matches(other.shape())) other.extents_hash = extents_hash;
    return *this == other;
  }
};

/// A fingerprint with enough of its extents to describe a mismatch.
struct Description {
  Fingerprint fingerprint;
  std::uint64_t extent_count;
  std::array<std::uint64_t, 13> extents;
};

inline Fingerprint fingerprint_of(const Signature& call) {
  constexpr std::uint64_t odd = 0x9e3779b97f4a7c15U;
  std::uint64_t hash = call.shape.code() + (call.extents.size() * odd);
  for (const std::uint64_t extent : call.extents) {
    hash = (hash ^ extent) * odd;
    hash ^= hash >> 32U;
  }
  return {call.operation, call.form, call.dtype, call.op, call.root, call.count, hash};
}

/// Of the array that it describes, or zero.
std::uint64_t bytes_of(const Signature& signature);

/// Such as `all_reduce(float32[8], op=sum)`.
std::string describe(const Description& description);

}  // namespace shoal::comm
