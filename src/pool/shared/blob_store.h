#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "os/memory.h"
#include "os/self.h"
#include "pool/shared/room_map.h"

namespace shoal::pool {

/// Bytes in a BlobStore.
struct Blob {
  std::uint64_t offset = 0;  ///< A multiple of large_bytes.
  std::uint64_t size = 0;
};

/// Memory that a process has received.
struct MappedBlob {
  std::shared_ptr<void> memory;
  std::size_t size = 0;
};

/// A memory file for large data. The parent writes to one, and each worker to one of its own, since
/// the kernel lets a file have one writer at a time.
///
/// Filling new memory is several times slower than refilling, so the parent puts used blobs on a
/// shelf, once no process has a view of them. The room of a freed blob is used again too, so the
/// file grows only with what it holds at one time. Any thread may make any call.
class BlobStore : public std::enable_shared_from_this<BlobStore> {
 public:
  BlobStore();
  explicit BlobStore(os::Fd file);
  BlobStore(const BlobStore&) = delete;
  BlobStore& operator=(const BlobStore&) = delete;
  ~BlobStore();

  [[nodiscard]] const os::Fd& file() const { return file_; }

  /// Copies `bytes` in. Throws MemoryError if there is no room.
  Blob put(std::span<const std::byte> bytes);
  /// Frees a blob that was never sent.
  void discard(Blob blob) const;
  /// A private, writable view of `blob`, or a copy if that is cheaper or views have run out.
  [[nodiscard]] MappedBlob open(Blob blob) const;

  // The rest is for the parent.

  /// Like open(), and gives the blob back when the buffer goes.
  MappedBlob adopt(Blob blob);
  void give_back(Blob blob);
  /// Frees the blobs that have lain on the shelf since the call before.
  void age();
  /// Frees all that no adopted buffer or other view needs. No worker may be using the file.
  void sweep();
  /// Sweeps, and shelves nothing from now on.
  void close();

 private:
  struct Shelf {
    std::array<std::atomic<std::uint64_t>, 255> blobs;
    RoomMap rooms;
  };

  [[nodiscard]] Shelf& shelf() const { return *reinterpret_cast<Shelf*>(mapping_.data()); }
  std::uint64_t find_room(std::uint64_t bytes);
  std::uint64_t take_new_room(std::uint64_t room);
  void free_range(std::uint64_t offset, std::uint64_t bytes) const;
  void clear_shelf();
  void recycle_unless_viewed(Blob blob);

  os::Fd file_;
  os::Mapping mapping_;
  std::uint32_t generation_ = os::fork_generation();
  std::mutex mutex_;
  std::map<std::uint64_t, std::uint64_t> held_;  ///< Sizes by offset, of adopted and viewed blobs.
  std::vector<Blob> viewed_;                     ///< Given back, but some process has a view.
  bool is_closed_ = false;
};

}  // namespace shoal::pool
