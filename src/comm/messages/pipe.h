#pragma once

#include <cstddef>
#include <optional>

#include "comm/messages/ring.h"

namespace shoal::comm {

/// The frames between this rank and one peer, in both directions. Nothing here waits.
class Pipe {
 public:
  Pipe() = default;
  Pipe(const Pipe&) = delete;
  Pipe& operator=(const Pipe&) = delete;
  virtual ~Pipe() = default;

  /// The payload of a piece, such that a few fit and the reader can work beside the writer.
  [[nodiscard]] virtual std::size_t piece_bytes() const = 0;

  /// Appends `frame` with its payload from `source` at `offset`, or returns false for lack of room.
  virtual bool try_write(const Frame& frame, const View& source, std::size_t offset) = 0;

  /// Makes all frames that have arrived visible to front().
  virtual void refresh() {}
  virtual std::optional<Frame> front() = 0;

  /// Removes `frame`, which is the front, and copies its payload to `target` at `offset`.
  virtual void pop(const Frame& frame, const View& target, std::size_t offset) = 0;

  /// Tells the peer of writes and pops.
  virtual void notify() {}
};

/// To a rank of this node.
class ShmPipe final : public Pipe {
 public:
  ShmPipe(const Segment& segment, int local_rank)
      : out_(segment, segment.local_rank(), local_rank),
        in_(segment, local_rank, segment.local_rank()),
        bell_(segment.member(local_rank).mail_bell) {}

  [[nodiscard]] std::size_t piece_bytes() const override { return out_.piece_bytes(); }
  bool try_write(const Frame& frame, const View& source, std::size_t offset) override {
    return out_.try_write(frame, source, offset);
  }
  void refresh() override { in_.refresh(); }
  std::optional<Frame> front() override { return in_.front(); }
  void pop(const Frame& frame, const View& target, std::size_t offset) override {
    in_.pop(frame, target, offset);
  }
  void notify() override { bell_.ring(); }

 private:
  RingWriter out_;
  RingReader in_;
  os::Bell& bell_;
};

}  // namespace shoal::comm
