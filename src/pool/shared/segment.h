#pragma once

#include <cstdint>
#include <span>

#include "os/memory.h"
#include "pool/shared/layout.h"

namespace shoal::pool {

/// The mapping of a pool's shared memory: its header, queue, arena and slots.
class Segment {
 public:
  explicit Segment(const Settings& settings);
  /// Throws Error if another version of shoal made `file`.
  explicit Segment(os::Fd file);

  [[nodiscard]] const os::Fd& file() const { return file_; }
  [[nodiscard]] Header& header() const { return *at<Header>(0); }
  [[nodiscard]] const Settings& settings() const { return settings_; }
  [[nodiscard]] int workers() const { return settings_.workers; }
  [[nodiscard]] Cell& cell(std::uint64_t ticket) const {
    return at<Cell>(cells_offset)[ticket % cell_count];
  }
  [[nodiscard]] char* arena() const { return at<char>(arena_offset); }
  [[nodiscard]] Slot& slot(int worker) const { return at<Slot>(slots_offset)[worker]; }

  /// On another node, items name a piece by its offset in the program's store. This has its offset
  /// in the store here. Throws Error for one beyond the table.
  [[nodiscard]] std::uint64_t& local_offset(std::uint64_t offset) const;

  [[nodiscard]] bool is_stopping() const { return header().stop.load(std::memory_order_relaxed); }
  /// No worker starts another item.
  void stop() const;

  void mark_ended(std::uint64_t job) const { ended(job).store(job, std::memory_order_relaxed); }
  /// It may forget an end, but never invents one.
  [[nodiscard]] bool has_ended(std::uint64_t job) const {
    return ended(job).load(std::memory_order_relaxed) == job;
  }

  /// Asks the parent to read the result rings.
  void announce_results() const;
  /// Like that, but at most a few hundred times a second for the whole pool.
  void announce_results_soon() const;
  /// Whether they were announced since the last call.
  [[nodiscard]] bool take_announcement() const;
  void call_supervisor() const;

  /// Frees the queue, the arena and the slots, which forked children would otherwise keep.
  void release_memory() const;

 private:
  static constexpr std::size_t cells_offset = std::size_t{64} << 10U;
  static constexpr std::size_t arena_offset = cells_offset + (cell_count * sizeof(Cell));
  static constexpr std::size_t slots_offset = arena_offset + arena_bytes;

  static std::size_t table_offset(const Settings& settings);
  static std::size_t size_for(const Settings& settings);

  template <class T>
  [[nodiscard]] T* at(std::size_t offset) const {
    return reinterpret_cast<T*>(mapping_.data() + offset);
  }
  [[nodiscard]] std::atomic<std::uint64_t>& ended(std::uint64_t job) const {
    return header().ended_jobs[job % header().ended_jobs.size()];
  }

  Settings settings_;
  os::Fd file_;
  os::Mapping mapping_;
};

}  // namespace shoal::pool
