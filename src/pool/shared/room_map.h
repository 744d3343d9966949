#pragma once

#include <array>
#include <atomic>
#include <cstdint>

namespace shoal::pool {

/// Which units of a file are in use, in shared memory. Zeros are its initial state.
///
/// One thread of one process at a time may find and take room, while any may free it. So no step
/// needs a lock, and a taker that dies only leaves units in use.
class RoomMap {
 public:
  /// Units beyond these are used only once.
  static constexpr std::uint64_t tracked = std::uint64_t{1} << 21U;

  /// The first unit of the lowest run of `count` free ones.
  [[nodiscard]] std::uint64_t find(std::uint64_t count) const;
  void take(std::uint64_t first, std::uint64_t count);
  void release(std::uint64_t first, std::uint64_t count);

  /// No unit from this one on has ever been taken.
  [[nodiscard]] std::uint64_t top() const { return top_.load(std::memory_order_relaxed); }

 private:
  /// The first unit from `unit` on that is in this state, or else `end`.
  [[nodiscard]] std::uint64_t next(bool is_used, std::uint64_t unit, std::uint64_t end) const;

  std::atomic<std::uint64_t> top_;
  std::array<std::atomic<std::uint64_t>, tracked / 64> words_;
};

}  // namespace shoal::pool
