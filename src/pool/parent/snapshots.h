#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "pool/shared/message.h"

namespace shoal::pool {

/// Copies of shared arrays as they were when a map began, for its items on other nodes. A copy
/// serves the next map too if the array has not changed, and then need not cross again.
class Snapshots {
 public:
  /// By the array's inode.
  using Taken = std::map<std::uint64_t, MappedBlob>;

  /// The workers keep these from their start, so every map needs them. Returns their contents.
  Taken set_standing(const MessageWriter& greeting);

  /// Adds to `taken` the standing arrays and those of `messages`, unless it has them.
  void take(const MessageWriter& messages, Taken& taken);
  void forget_dropped_arrays();

 private:
  struct Last {
    std::weak_ptr<os::SharedMemory> array;
    MappedBlob copy;
  };

  MappedBlob copy_of(const std::shared_ptr<os::SharedMemory>& array);

  std::vector<std::shared_ptr<os::SharedMemory>> standing_;
  std::map<std::uint64_t, Last> last_;
};

}  // namespace shoal::pool
