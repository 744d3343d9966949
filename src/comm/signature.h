#pragma once

#include <shoal/types.h>

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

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
inline constexpr std::array<Spelling, 18> spellings{{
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
  typed,    ///< A dtype alone.
  flat,     ///< A dtype and a count.
  shaped,   ///< Extents: the shape, of two or more axes.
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
};

constexpr std::uint64_t list_extent(DType dtype, std::uint64_t count) {
  return (count << 8U) | static_cast<std::uint8_t>(dtype);
}

/// A signature in a fixed size, which travels in the cache line of the call's flag.
struct Fingerprint {
  Operation operation;
  Form form;
  DType dtype;
  Op op;
  std::int32_t root;
  std::uint64_t count;
  std::uint64_t extents_hash;

  bool operator==(const Fingerprint&) const = default;
};

/// A fingerprint with enough of its extents to describe a mismatch.
struct Description {
  Fingerprint fingerprint;
  std::uint64_t extent_count;
  std::array<std::uint64_t, 13> extents;
};

inline Fingerprint fingerprint_of(const Signature& call) {
  constexpr std::uint64_t odd = 0x9e3779b97f4a7c15U;
  std::uint64_t hash = call.extents.size() * odd;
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

/// Such as "float32[1000]".
std::string describe_array(DType dtype, std::uint64_t count);

}  // namespace shoal::comm
