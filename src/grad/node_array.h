#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "comm/communicator.h"
#include "os/memory.h"
#include "os/private_pages.h"

// Memory that a node's ranks have in common, and that each can still treat as its own.
namespace shoal::grad {

/// Zero-filled. Every rank of the node may write it; the caller keeps them apart.
class NodeArray {
 public:
  /// Collective. Throws MemoryError on all ranks unless there is room for `needed` of its `bytes`.
  NodeArray(comm::Communicator& group, std::size_t bytes, std::size_t needed);

  [[nodiscard]] std::byte* data() const { return mapping_.data(); }
  /// In whole pages.
  [[nodiscard]] std::size_t size() const { return mapping_.size(); }
  [[nodiscard]] const os::Fd& file() const { return file_; }

 private:
  os::Fd file_;
  os::Mapping mapping_;
};

/// What the program sees of a NodeArray. Whatever writes to it, the kernel gives this process a
/// copy of the page. So no rank disturbs another, and no write goes unnoticed.
///
/// The methods after look() work on the copies that it has found.
class OwnView {
 public:
  explicit OwnView(std::shared_ptr<const NodeArray> array);

  [[nodiscard]] std::byte* data() const { return mapping_.data(); }
  [[nodiscard]] std::size_t size() const { return mapping_.size(); }

  /// Later changes to the array do not show in `range`, until refresh().
  void hold(comm::Range range) const;
  /// From now on it shows only NaNs, of any floating type.
  void spoil() const;

  /// Returns whether any page is a copy.
  bool look();

  [[nodiscard]] bool differs(comm::Range range) const;
  /// Lets `range` show what the array has now.
  void catch_up(comm::Range range) const;
  /// The same for all of it. Copies are dropped, unless the program keeps making them.
  void refresh();

  /// Finds the pages that differ from the array's. Returns their digest, or zero for none.
  std::uint64_t find_changes();
  /// Writes one of several equal parts of those pages to the array.
  void publish(std::size_t part, std::size_t parts) const;

 private:
  /// Until it returns false.
  [[nodiscard]] bool for_copies_in(comm::Range range,
                                   os::FunctionRef<bool(comm::Range)> visit) const;

  std::shared_ptr<const NodeArray> array_;
  os::Mapping mapping_;
  os::PageTable table_;
  std::vector<comm::Range> copies_;
  std::vector<std::size_t> changes_;         ///< Offsets of pages.
  std::uint64_t refreshes_with_copies_ = 0;  ///< In a row.
};

/// For telling whether ranks hold the same bytes.
std::uint64_t digest_of(std::span<const std::byte> bytes);

}  // namespace shoal::grad
