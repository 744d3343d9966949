#pragma once

#include <shoal/types.h>

#include <array>
#include <cstddef>
#include <optional>
#include <string_view>

namespace shoal::kernels {

enum class Family : std::uint8_t { boolean, integer, floating, complex };

struct DTypeInfo {
  std::string_view name;  ///< As NumPy and PyTorch spell it.
  std::size_t bytes;
  Family family;
};

/// Indexed by DType.
inline constexpr std::array<DTypeInfo, 15> dtypes{{
    {"bool", 1, Family::boolean},
    {"int8", 1, Family::integer},
    {"int16", 2, Family::integer},
    {"int32", 4, Family::integer},
    {"int64", 8, Family::integer},
    {"uint8", 1, Family::integer},
    {"uint16", 2, Family::integer},
    {"uint32", 4, Family::integer},
    {"uint64", 8, Family::integer},
    {"float16", 2, Family::floating},
    {"bfloat16", 2, Family::floating},
    {"float32", 4, Family::floating},
    {"float64", 8, Family::floating},
    {"complex64", 8, Family::complex},
    {"complex128", 16, Family::complex},
}};

/// Indexed by Op.
inline constexpr std::array<std::string_view, 8> op_names{"sum", "prod", "min", "max",
                                                          "avg", "band", "bor", "bxor"};

constexpr bool is_valid(DType dtype) { return static_cast<std::size_t>(dtype) < dtypes.size(); }
constexpr bool is_valid(Op op) { return static_cast<std::size_t>(op) < op_names.size(); }

constexpr const DTypeInfo& info(DType dtype) { return dtypes[static_cast<std::size_t>(dtype)]; }
constexpr std::size_t size_of(DType dtype) { return info(dtype).bytes; }
constexpr std::string_view name_of(DType dtype) { return info(dtype).name; }
constexpr std::string_view name_of(Op op) { return op_names[static_cast<std::size_t>(op)]; }

constexpr std::optional<Op> op_named(std::string_view name) {
  for (std::size_t index = 0; index < op_names.size(); ++index) {
    if (op_names[index] == name) return static_cast<Op>(index);
  }
  return std::nullopt;
}

/// Whether `op` is defined for `dtype`.
constexpr bool supports(DType dtype, Op op) {
  const Family family = info(dtype).family;
  const bool exact = family == Family::boolean || family == Family::integer;
  switch (op) {
    case Op::sum:
    case Op::prod:
      return true;
    case Op::min:
    case Op::max:
      return family != Family::complex;
    case Op::avg:
      return !exact;
    default:
      return exact;
  }
}

}  // namespace shoal::kernels
