#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "tile/fused/program.h"

namespace shoal::tile {

struct Settings {
  std::optional<int> threads{};  ///< The most to use. By default, this process's share of the CPUs.
  std::optional<std::uint64_t> tile_bytes{};  ///< Of a tile's sources together.
  /// A thread is started for each so many elements and steps. Starting one takes as long as that.
  std::int64_t work_per_thread = std::int64_t{1} << 19U;
};

struct Outcome {
  /// The floating-point exceptions of each step, and then those of the reduction if there is one.
  std::vector<int> raised;
  int threads;
};

/// Runs the program tile by tile, on this thread and on others that last for this call. No result
/// depends on their number. If the interrupt check throws, the targets are left partly written.
Outcome execute(const Program& program, const Settings& settings);

}  // namespace shoal::tile
