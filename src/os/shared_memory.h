#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "os/memory.h"

namespace shoal::os {

/// The memory behind a shared array, from a group or for a pool. Any address within it finds it.
class SharedMemory {
 public:
  /// Another process can open the memory with this for as long as the one that named it holds it.
  struct Name {
    std::uint64_t inode;
    std::uint64_t size;
    std::int32_t pid;
    std::int32_t fd;
  };

  struct Options {
    std::uint64_t group_id = 0;  ///< The same on all ranks, if they have made it together.
    bool is_for_workers = true;  ///< If not, a pool copies what lies in it.
  };

  /// Zero-filled. Throws MemoryError if there is no room.
  static std::shared_ptr<SharedMemory> create(std::size_t bytes);
  static std::shared_ptr<SharedMemory> map(Fd file, std::size_t bytes, Options options);
  static std::shared_ptr<SharedMemory> open(const Name& name);

  /// Where /proc does not give the files of process `pid`, `borrow` is asked for them by inode.
  /// Call it while this process has one thread.
  static void borrow_from(int pid, std::function<Fd(std::uint64_t)> borrow);

  /// The one of this process with that inode, or null.
  static std::shared_ptr<SharedMemory> with_inode(std::uint64_t inode);
  /// The one of this process with that Options::group_id, or null.
  static std::shared_ptr<SharedMemory> with_group_id(std::uint64_t id);
  /// The one of this process that holds `address`, or null.
  static std::shared_ptr<SharedMemory> containing(const void* address);
  /// The same, if a pool may send it by reference.
  static std::shared_ptr<SharedMemory> for_workers(const void* address);

  SharedMemory(Fd file, std::size_t bytes, Options options);
  SharedMemory(const SharedMemory&) = delete;
  SharedMemory& operator=(const SharedMemory&) = delete;
  ~SharedMemory();

  [[nodiscard]] std::byte* data() const { return mapping_.data(); }
  [[nodiscard]] std::size_t size() const { return mapping_.size(); }
  [[nodiscard]] const Fd& file() const { return file_; }
  [[nodiscard]] std::uint64_t inode() const { return inode_; }
  [[nodiscard]] std::uint64_t group_id() const { return options_.group_id; }

  /// Throws Error if descriptors were too scarce to keep one.
  [[nodiscard]] Name name() const;

  /// Gives up its contents, and shows the named memory at the same address. Returns false if that
  /// is gone or has another size. No other thread may be using it.
  bool replace_with(const Name& name);

  /// Whether the process that named it to this one still has it.
  [[nodiscard]] bool is_still_at_origin() const;

  /// Maps the pages of a range that it has not mapped before. For one thread at a time.
  void prefault(const void* first, std::size_t bytes);

  /// Moves `part` out of other processes' reach, with its address and its contents.
  void take_back(std::span<std::byte> part);
  /// Whether nothing has been taken back.
  [[nodiscard]] bool is_whole() const { return is_whole_.load(std::memory_order_seq_cst); }

 private:
  Fd file_;
  Mapping mapping_;
  std::uint64_t inode_;
  Options options_;
  Name origin_{};
  std::vector<bool> is_prefaulted_;
  mutable std::atomic<bool> was_named_{false};
  std::atomic<bool> is_whole_{true};
};

/// While it lives, `notify` is called whenever this process drops memory that it has named.
class DropNotifier {
 public:
  /// `notify` runs under process_mutex().
  explicit DropNotifier(std::function<void()> notify);
  DropNotifier(const DropNotifier&) = delete;
  DropNotifier& operator=(const DropNotifier&) = delete;
  ~DropNotifier();

 private:
  std::function<void()> notify_;
};

}  // namespace shoal::os
