#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "pool/parent/node_access.h"
#include "pool/remote/stream.h"

// What messages refer to: blobs, pieces and shared arrays. Each crosses once, ahead of the first
// message that needs it, and stays on the other node for as long as the program's node has it.
namespace shoal::pool {

class Exports {
 public:
  Exports(FrameWriter& out, std::shared_ptr<BlobStore> store)
      : out_(out), store_(std::move(store)) {}

  /// Takes `count` messages off `messages`, and appends them to `to`.
  void write(Outbound& messages, std::uint64_t count, const Snapshots::Taken& arrays, Bytes& to);
  /// Appends their number and their ids.
  void write(const Kept* pieces, const Snapshots::Taken& arrays, Bytes& to);
  /// Drops what is no longer needed. Call it when all that was appended has been written.
  void sweep();

  /// These arrays keep their place there, and get each map's contents in turn.
  void set_standing(const Snapshots::Taken& arrays);
  [[nodiscard]] bool has_standing_of(const Snapshots::Taken& arrays) const;
  /// No item may be running there.
  void refill_standing(const Snapshots::Taken& arrays);

 private:
  struct Sent {
    std::weak_ptr<const void> object;
    std::uint64_t id = 0;
  };
  struct Standing {
    std::uint64_t id;
    std::shared_ptr<void> contents;
  };

  std::uint64_t id_of(const Hold& hold, const Snapshots::Taken& arrays);
  std::uint64_t id_of(const std::shared_ptr<const void>& object,
                      os::FunctionRef<void(std::uint64_t)> send);

  FrameWriter& out_;
  std::shared_ptr<BlobStore> store_;
  std::uint64_t last_id_ = 0;
  std::map<const void*, Sent> sent_;
  std::map<std::uint64_t, Standing> standing_;  ///< By inode.
  std::vector<std::uint64_t> unneeded_;
};

class Imports {
 public:
  Imports(const Segment& segment, std::shared_ptr<BlobStore> store)
      : segment_(segment), store_(std::move(store)) {}

  /// For a frame that brings or drops an object.
  void accept(const Frame& frame);

  /// These take off `bytes` what Exports::write() has appended.
  void read_message(std::string_view& bytes, MessageWriter& to) const;
  void read_pieces(std::string_view& bytes, MessageWriter& to) const;

 private:
  const Segment& segment_;
  std::shared_ptr<BlobStore> store_;
  std::map<std::uint64_t, Hold> holds_;
  std::map<std::uint64_t, std::shared_ptr<const StoredMessage>> pieces_;
};

}  // namespace shoal::pool
