#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "kernels/dtype.h"

namespace shoal::comm {

/// An array's shape in one word, so that it can travel beside a call's flag. Every flat array, one
/// with fewer than two axes, has the same.
class Shape {
 public:
  Shape() = default;
  explicit Shape(std::span<const std::int64_t> extents)
      : code_(extents.size() < 2 ? 0 : encode(extents)) {}
  static Shape from_code(std::uint64_t code) {
    Shape shape;
    shape.code_ = code;
    return shape;
  }

  /// For an array that travels as bytes, since its type is no DType. `type` is a hash of that.
  [[nodiscard]] Shape of_records(std::uint32_t type) const;

  /// Zero if it is flat, and not of records.
  [[nodiscard]] std::uint64_t code() const { return code_; }
  [[nodiscard]] bool is_flat() const { return code_ == type(); }

  /// The code of a flat array of the same type.
  [[nodiscard]] std::uint64_t type() const {
    return code_ >> 62U == 1 ? code_ >> record_shape_bits << record_shape_bits : 0;
  }

  /// For arrays of one size. A flat one matches any other of its type.
  [[nodiscard]] bool matches(Shape other) const {
    return code_ == other.code_ || (type() == other.type() && (is_flat() || other.is_flat()));
  }

 private:
  static constexpr unsigned record_shape_bits = 30;

  static std::uint64_t encode(std::span<const std::int64_t> extents);

  std::uint64_t code_ = 0;
};

/// Such as "float32[1000]" or "float32[2, 3]".
std::string describe_array(DType dtype, std::uint64_t count, Shape shape = {});

}  // namespace shoal::comm
