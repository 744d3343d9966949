#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "tile/fused/grid.h"
#include "tile/fused/placement.h"
#include "tile/fused/program.h"

namespace shoal::tile {

/// Takes a program's tiles through its steps, on one thread and in scratch memory of its own.
class Runner {
 public:
  Runner(const Program& program, const Grid& grid, const Placement& placement);
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;

  /// Meanwhile, it asks the CPU for the memory of `next`. Returns where the reduction's value is.
  char* run(const Box& box, const Box& next);

  /// For each step, the floating-point exceptions that it has raised.
  [[nodiscard]] std::span<const int> raised() const { return raised_; }

 private:
  struct Call {
    Loop loop;
    std::size_t count;
    std::array<std::size_t, most_operands> values;
    std::array<std::intptr_t, most_operands> strides;
  };

  /// A source that is copied to a slot. A broadcast one often has the same tile as before.
  struct Gathered {
    std::size_t value;
    const char* last = nullptr;
    PerAxis last_extents{};
  };

  void gather(const Box& box);
  void scatter(const Box& box);
  [[nodiscard]] char* in_array(std::size_t value, const Box& box) const;

  const Program& program_;
  const Grid& grid_;
  const std::vector<Place>& places_;
  std::vector<char> scratch_;
  std::vector<char*> tiles_;  ///< Of each value.
  std::vector<Call> calls_;
  std::vector<std::size_t> in_place_;
  std::vector<Gathered> gathered_;
  std::vector<std::size_t> scattered_;
  std::vector<std::size_t> streamed_;  ///< Those that are worth fetching ahead.
  std::vector<const char*> ahead_;     ///< Their next tiles.
  std::vector<int> raised_;
};

/// Returns this thread's floating-point exceptions, apart from FE_INEXACT, and clears them.
int take_exceptions();

}  // namespace shoal::tile
