#pragma once

#include <span>
#include <vector>

#include "tile/fused/grid.h"
#include "tile/fused/program.h"

namespace shoal::tile {

/// Those of one stack of tiles at a time, for one thread.
class Accumulators {
 public:
  Accumulators(const Reduction& reduction, std::size_t item_bytes, const Grid& grid);

  /// How many bytes they take at most.
  static std::size_t most_bytes(const Reduction& reduction, const Grid& grid);

  /// `box` is any tile of the stack.
  void start(const Box& box);
  /// `values` are the tile's, side by side.
  void fold(const Box& box, char* values);

  /// What merge() takes, if several threads share a stack.
  [[nodiscard]] std::span<const char> state() const;
  void merge(char* other);

  /// Writes the stack's results to the target.
  void finish();

 private:
  const Reducer& reducer_;
  const Array& target_;
  std::size_t item_bytes_;
  const Grid& grid_;
  Box kept_;           ///< With an extent of 1 along the reduced axes.
  PerAxis strides_{};  ///< Zero along the reduced axes.
  std::vector<char> state_;
  std::vector<char> results_;
};

}  // namespace shoal::tile
