#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "os/fd.h"

// The pages of a copy-on-write mapping of a file. One that this process has written is private. All
// others show the file as it is now. Ranges are page-aligned.
namespace shoal::os {

/// This process's page table. It does not follow a fork.
class PageTable {
 public:
  /// Throws Error if the system does not show it.
  PageTable();

  /// The runs of private pages in `range`, in rising order.
  [[nodiscard]] std::vector<std::span<std::byte>> private_runs(std::span<std::byte> range) const;

 private:
  Fd file_;
};

/// Makes each page private, with the contents that it has.
void copy_pages(std::span<std::byte> range);

/// Lets each page show the file again.
void drop_copies(std::span<std::byte> range);

/// Parts the range from its file, and fills it with `value`, in little memory.
void cover_pages(std::span<std::byte> range, std::byte value);

}  // namespace shoal::os
