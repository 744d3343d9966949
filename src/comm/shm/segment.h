#pragma once

#include <cstddef>
#include <span>

#include "comm/core/blocks.h"
#include "comm/shm/layout.h"
#include "os/memory.h"
#include "os/self.h"

namespace shoal::comm {

/// One rank's mapping of its group's shared memory. Pages cost memory only once they are used.
class Segment {
 public:
  /// The size of the file for a group of `size`.
  static std::size_t file_bytes(int size) { return Offsets(index(size)).end; }

  Segment(const os::Fd& file, int rank, int size);

  [[nodiscard]] int local_rank() const { return rank_; }
  [[nodiscard]] int local_size() const { return size_; }

  /// In a forked child the memory is not there.
  [[nodiscard]] bool in_forked_child() const { return os::fork_generation() != fork_generation_; }

  [[nodiscard]] Control& control() const { return *at<Control>(0); }
  [[nodiscard]] Member& member(int rank) const { return at<Member>(offsets_.members)[rank]; }
  [[nodiscard]] Home& home(int rank) const { return *at<Home>(start_of(rank)); }
  [[nodiscard]] Home& home() const { return home(rank_); }

  /// It must not outlive this.
  [[nodiscard]] Noticeboard noticeboard() const;
  /// Zero until that rank has arrived.
  [[nodiscard]] int pid(int rank) const { return member(rank).pid.load(std::memory_order_relaxed); }

  /// Fills `to` from `address` in the private memory of `rank`, if the kernel allows it.
  [[nodiscard]] bool read_from(int rank, std::uint64_t address, std::span<std::byte> to) const;

  [[nodiscard]] Header& header(int rank, std::uint64_t exchange) const {
    return home(rank).headers[exchange % slot_count];
  }
  [[nodiscard]] std::byte* slot_window(int rank, std::uint64_t exchange) const {
    return at<std::byte>(start_of(rank) + slot_windows +
                         (exchange % slot_count * slot_window_bytes));
  }
  [[nodiscard]] std::byte* window(int rank, std::uint64_t exchange, std::size_t round) const {
    return at<std::byte>(start_of(rank) + windows +
                         (((exchange % 2 * window_count) + (round % window_count)) * window_bytes));
  }
  [[nodiscard]] std::byte* block(int rank, std::size_t which) const {
    return at<std::byte>(start_of(rank) + blocks + (which * block_bytes));
  }

  [[nodiscard]] std::size_t ring_bytes() const { return offsets_.ring_bytes; }
  [[nodiscard]] std::byte* ring(int from, int to) const {
    return at<std::byte>(offsets_.rings + (pair(from, to) * ring_bytes()));
  }
  /// How many of that ring's bytes its reader has consumed.
  [[nodiscard]] Counter& ring_end(int from, int to) const {
    return at<Counter>(offsets_.ring_ends)[pair(from, to)];
  }

 private:
  // Each rank has pages of its own, which it is the first to touch, so that they lie on its NUMA
  // node. They hold its Home and then these.
  static constexpr std::size_t slot_windows = round_up(sizeof(Home), 4096);
  static constexpr std::size_t windows = slot_windows + (slot_count * slot_window_bytes);
  static constexpr std::size_t blocks = windows + (2 * window_count * window_bytes);
  static constexpr std::size_t largest_page = std::size_t{64} * 1024;
  static constexpr std::size_t own_bytes =
      round_up(blocks + (block_count * block_bytes) + 4096, largest_page);

  struct Offsets {
    explicit Offsets(std::size_t ranks);
    std::size_t ring_bytes, members, ring_ends, rings, homes, notices, end;
  };

  // The shift keeps the ranks' windows from falling on the same cache sets.
  [[nodiscard]] std::size_t start_of(int rank) const {
    return offsets_.homes + (index(rank) * own_bytes) + (index(rank) % 16 * 2 * line);
  }

  template <class T>
  [[nodiscard]] T* at(std::size_t offset) const {
    return reinterpret_cast<T*>(mapping_.data() + offset);
  }
  [[nodiscard]] std::size_t pair(int from, int to) const {
    return (index(to) * index(size_)) + index(from);
  }

  int rank_;
  int size_;
  std::uint32_t fork_generation_ = os::fork_generation();
  Offsets offsets_;
  os::Mapping mapping_;
};

}  // namespace shoal::comm
