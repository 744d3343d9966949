#pragma once

#include <shoal/types.h>

#include <cstddef>
#include <span>

namespace shoal::kernels {

/// A reduction that is done in stages, yet divides and rounds only once, as reducer() does. The
/// stages use dtype() and op().
class Partial {
 public:
  /// `sources` counts those of all stages.
  Partial(DType dtype, Op op, std::size_t sources) : dtype_(dtype), op_(op), sources_(sources) {}

  [[nodiscard]] bool widens() const {
    return (dtype_ == DType::float16 || dtype_ == DType::bfloat16) && op_ != Op::min &&
           op_ != Op::max;
  }
  [[nodiscard]] DType dtype() const { return widens() ? DType::float32 : dtype_; }
  [[nodiscard]] Op op() const { return op_ == Op::avg ? Op::sum : op_; }

  /// Turns inputs into dtype(), if widens().
  void widen(std::byte* to, const std::byte* from, std::size_t count) const;

  /// One stage: folds `carry`, unless that is null, and then `count` elements of each input into
  /// `to`. `carry` and `to` are of dtype(). The entry before the inputs is spare.
  void fold(std::byte* to, const std::byte* carry, std::span<const std::byte*> spare_and_inputs,
            std::size_t count) const;

  /// Turns the last stage's totals into results. Unless widens(), `to` is `from`.
  void conclude(std::byte* to, const std::byte* from, std::size_t count) const;

 private:
  DType dtype_;
  Op op_;
  std::size_t sources_;
};

}  // namespace shoal::kernels
