#pragma once

#include <cstddef>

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
  [[nodiscard]] Counter& steps(int rank) const { return at<Counter>(offsets_.steps)[rank]; }

  /// It must not outlive this.
  [[nodiscard]] Noticeboard noticeboard() const;
  /// Zero until that rank has arrived.
  [[nodiscard]] int pid(int rank) const { return member(rank).pid.load(std::memory_order_relaxed); }

  /// `turn` is 0 or 1.
  [[nodiscard]] Header& header(int rank, int turn) const {
    return at<Header>(offsets_.headers)[(turn * size_) + rank];
  }

  [[nodiscard]] std::byte* window(int rank, int turn, std::size_t which) const {
    return at<std::byte>(offsets_.windows + (index(rank) * staging_stride) +
                         (((index(turn) * window_count) + which) * window_bytes));
  }

  [[nodiscard]] std::size_t ring_bytes() const { return offsets_.ring_bytes; }
  [[nodiscard]] RingEnds& ring_ends(int from, int to) const {
    return at<RingEnds>(offsets_.ring_ends)[pair(from, to)];
  }
  [[nodiscard]] std::byte* ring(int from, int to) const {
    return at<std::byte>(offsets_.rings + (pair(from, to) * ring_bytes()));
  }

 private:
  // The excess keeps the ranks' windows from falling on the same cache sets.
  static constexpr std::size_t staging_stride = (2 * window_count * window_bytes) + (2 * line);

  struct Offsets {
    explicit Offsets(std::size_t ranks);
    std::size_t ring_bytes, members, headers, steps, ring_ends, rings, windows, notices, end;
  };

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
