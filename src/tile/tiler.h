#pragma once

#include <cstdint>
#include <optional>

#include "os/function_ref.h"
#include "tile/probe.h"

namespace shoal::tile {

/// This process's, read once.
const os::Topology& topology();

/// How many processes are likely to share the caches, if this one runs `own` workers: a rank has
/// other ranks beside it, and a pool's worker other workers. It looks once in each thread.
int workers_beside(int own);

/// Cuts ranges of rows into tiles. What it learns from one range holds for the next.
class Tiler {
 public:
  /// Without `tile_bytes`, it probes from `proposal`. A tile has at least one row, and `least_rows`
  /// unless the range is shorter or it would then exceed `tile_bytes`.
  Tiler(std::uint64_t row_bytes, std::optional<std::uint64_t> tile_bytes, Proposal proposal,
        std::uint64_t least_rows = 1);

  /// Of the next tile, in a range that has `left`.
  [[nodiscard]] std::uint64_t next_rows(std::uint64_t left) const;
  /// The best size that is known.
  [[nodiscard]] std::uint64_t tile_bytes() const { return fixed_.value_or(probe_.best()); }

  void run(std::uint64_t begin, std::uint64_t end,
           os::FunctionRef<void(std::uint64_t, std::uint64_t)> body);

 private:
  [[nodiscard]] std::uint64_t rows() const;

  std::uint64_t row_bytes_;
  std::uint64_t least_rows_;
  std::optional<std::uint64_t> fixed_;
  Probe probe_;
};

}  // namespace shoal::tile
