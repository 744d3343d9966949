#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "comm/core/traffic.h"
#include "comm/shm/hierarchy.h"
#include "comm/shm/segment.h"
#include "os/function_ref.h"

namespace shoal::comm {

/// Tells many ranks that all have arrived, while each reads only a few lines.
///
/// A rank counts itself at its junction. The last one there goes on to the next junction, and the
/// last at the top raises the flag that all watch. So no rank ever has to wait in order to pass
/// something on, and one that has arrived is free to leave.
class Tree {
 public:
  Tree(const Segment& segment, const TreeShape& shape);

  /// What the ranks' headers carry beside their calls.
  struct Cargo {
    std::size_t packed_bytes = 0;  ///< So much of each payload is copied to its place in `board`.
    std::byte* board = nullptr;
    bool has_key = false;  ///< The first word of the payloads is compared.
  };

  /// Call it once this rank's header is written. If this rank is the last of all, and their calls
  /// are the same, `conclude` runs before the others go on. Returns whether it was the last.
  [[nodiscard]] bool open(std::uint64_t exchange, const Cargo& cargo,
                          os::FunctionRef<void()> conclude) const;
  [[nodiscard]] bool arrive(std::uint64_t step) const;

  /// The header of all ranks. Its payload is for `conclude` to fill.
  [[nodiscard]] Header& top(std::uint64_t exchange) const {
    return top_.headers[exchange % slot_count];
  }
  [[nodiscard]] const Counter& steps() const { return top_.steps; }

 private:
  [[nodiscard]] const Header& header_of(TreeShape::Branch branch, std::uint64_t exchange) const;
  [[nodiscard]] unsigned sum_up(const TreeShape::Junction& junction, std::uint64_t exchange,
                                const Cargo& cargo) const;

  const Segment& segment_;
  std::vector<TreeShape::Junction> path_;
  Junction& top_;
};

}  // namespace shoal::comm
