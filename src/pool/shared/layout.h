#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "os/process.h"
#include "os/wait.h"

// A pool's shared memory. Zeros are its initial state.
namespace shoal::pool {

inline constexpr std::uint32_t layout_version = 5;
inline constexpr int most_workers = 4096;
inline constexpr std::size_t cell_count = std::size_t{1} << 15U;
inline constexpr std::size_t arena_bytes = std::size_t{16} << 20U;
inline constexpr std::size_t result_ring_bytes = std::size_t{256} << 10U;

/// What different processes write lies this far apart, because CPUs fetch 64-byte lines in pairs.
inline constexpr std::size_t line = 128;

/// From this size on, bytes travel in a BlobStore.
inline constexpr std::size_t large_bytes = std::size_t{64} << 10U;

/// Bytes that the parent has left for the workers: in the arena, or else in its BlobStore.
struct ArenaRef {
  std::uint64_t offset;
  std::uint64_t size : 63;
  std::uint64_t is_stored : 1;
};

/// One item, a pack of tiny ones, or under a fixed chunk size one chunk.
struct Task {
  static constexpr std::uint32_t in_place = 1U << 31U;  ///< The items are `inline_items`.
  static constexpr std::uint32_t prompt = 1U << 30U;    ///< Somebody may wait for each result.
  static constexpr std::uint32_t adaptive = 1U << 29U;
  static constexpr std::uint32_t bounded = 1U << 28U;  ///< Large results may hold later tasks back.
  static constexpr std::uint32_t fails_fast = 1U << 27U;
  static constexpr std::uint32_t packed = 1U << 26U;
  static constexpr std::uint32_t most_items = packed - 1;

  [[nodiscard]] std::uint32_t count() const { return count_and_flags & most_items; }
  [[nodiscard]] bool is(std::uint32_t flag) const { return (count_and_flags & flag) != 0; }

  std::uint64_t first_index;
  ArenaRef function;
  std::uint32_t count_and_flags;
  std::uint32_t done;  ///< Items that an earlier worker has dealt with.
  union {
    ArenaRef items;
    std::array<char, sizeof(ArenaRef)> inline_items;
  };
};

/// A place in the queue.
struct alignas(64) Cell {
  /// The ticket, and who has claimed it. Only that one may read the task.
  std::atomic<std::uint64_t> claim;
  std::atomic<std::uint64_t> job;
  Task task;
};
static_assert(sizeof(Cell) == 64);

struct Settings {
  std::uint32_t version;
  std::int32_t parent;
  std::int32_t workers;
  std::int32_t threads;  ///< For each worker. Zero leaves it to `share`.
  std::int32_t share;    ///< Of the CPUs, for each worker.
  std::uint32_t is_timed;
  std::uint64_t tasks_per_worker;  ///< Zero for no limit.
  std::int32_t first_worker;       ///< Among those of all nodes. Zero on the node of the program.

  [[nodiscard]] bool is_remote() const { return first_worker != 0; }
};

struct Header {
  Settings settings;
  ArenaRef greeting;  ///< For workers that were not forked from the parent.
  std::atomic<bool> stop;
  std::atomic<std::uint32_t> regions_dropped;  ///< By the parent.

  alignas(line) std::atomic<std::uint64_t> head;  ///< The first ticket that no chunk holds.
  alignas(line) std::atomic<std::uint64_t> tail;  ///< The first that is not published.

  alignas(line) os::Bell work;
  std::atomic<std::int32_t> lookout;  ///< One plus the idle worker that is still awake, or zero.

  alignas(line) os::Bell news;
  std::atomic<bool> has_results;
  std::atomic<bool> needs_supervisor;
  std::atomic<bool> is_pacing;  ///< Whether the supervisor will soon look without being asked.
  std::atomic<std::uint32_t> pollers;  ///< Threads of the parent that will look without a ring.

  /// Holds the id of a job that is over, at that id modulo its size, until a later one replaces it.
  alignas(line) std::array<std::atomic<std::uint64_t>, 1024> ended_jobs;
};
static_assert(sizeof(Header) == (5 * line) + 8192);

enum class Phase : std::uint8_t { starting, serving, retired };

/// A worker's place, which its replacement takes over.
struct Slot {
  /// The tickets of its chunk that it has not tried yet. Thieves lower `end`.
  alignas(line) std::atomic<std::uint64_t> next;
  std::atomic<std::uint64_t> end;

  alignas(line) std::atomic<std::uint64_t> written;
  /// When its item started, in ticks of os::Clock; zero between items; or `doomed`.
  std::atomic<std::int64_t> started;
  /// The ticket of its last pack, and how many items of that it has begun. Zero once that is cut.
  std::atomic<std::uint64_t> pack;
  /// For a look at the item that it is running: when its lap began, and its last reading of its CPU
  /// time, with when that was.
  std::atomic<double> lap_start;
  std::atomic<double> cpu;
  std::atomic<double> cpu_read_at;

  alignas(line) std::atomic<std::uint64_t> read;
  os::Bell room;

  alignas(line) std::atomic<Phase> phase;
  std::atomic<std::int32_t> pid;  ///< The fork server sets it.
  std::atomic<bool> is_paused;    ///< By a signal. The fork server sets it.
  std::atomic<bool> has_ended;    ///< The fork server sets it, after the two below.
  os::Ending ending;
  std::array<char, 232> start_error;  ///< Why there was no process at all.

  alignas(line) std::array<char, result_ring_bytes> result_ring;
};
static_assert(sizeof(Slot) == (5 * line) + result_ring_bytes);

inline constexpr std::int64_t doomed = -1;

}  // namespace shoal::pool
