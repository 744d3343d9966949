#pragma once

#include <cstddef>
#include <cstdint>

#include "comm/core/view.h"
#include "comm/messages/frame.h"

namespace shoal::comm {

/// The frames between this rank and one peer, in both directions. Nothing here waits.
class Pipe {
 public:
  explicit Pipe(std::size_t capacity) : capacity_(capacity) {}
  Pipe(const Pipe&) = delete;
  Pipe& operator=(const Pipe&) = delete;
  virtual ~Pipe() = default;

  /// It never holds more, where a frame counts as its payload, and as at least 64 bytes.
  [[nodiscard]] std::size_t capacity() const { return capacity_; }

  /// Appends `frame` with its payload from `source` at `offset`, or returns false for lack of room.
  virtual bool try_write(const Frame& frame, const View& source, std::size_t offset) = 0;

  struct Piece {
    std::uint64_t id;  ///< Of its message.
    std::size_t offset;
    /// It has no receive yet, so it may lie there for long, and leaves room for others.
    bool is_ahead;
    /// Nothing else keeps the two ranks busy, so it is small enough for both to copy at once.
    bool is_alone;
  };
  /// Returns its size, or zero for lack of room.
  virtual std::size_t try_write_piece(const Piece& piece, const View& source) = 0;

  /// Returns whether there is a frame.
  virtual bool front(Frame& frame) = 0;

  /// Removes `frame`, which is the front, and copies its payload to `target` at `offset`.
  virtual void pop(const Frame& frame, const View& target, std::size_t offset) = 0;

  /// Tells the peer of writes and pops.
  virtual void notify() {}

 private:
  std::size_t capacity_;
};

}  // namespace shoal::comm
