#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "os/fd.h"
#include "os/memory.h"

// Memory files that grow as they are written, and give memory back in ranges.
namespace shoal::os {

void read_from_memory_file(const Fd& file, std::uint64_t offset, std::span<std::byte> bytes);

/// Frees the memory of a page-aligned range, which then reads as zeros.
void punch_hole(const Fd& file, std::uint64_t offset, std::uint64_t bytes);

/// A copy-on-write mapping of a range, for which is_pinned() holds until the last copy of it is
/// gone: in any process, in forked children too, and however those end. Nothing if the system
/// cannot do that now.
std::optional<Mapping> map_pinned(const Fd& file, std::uint64_t offset, std::size_t bytes);

bool is_pinned(const Fd& file, std::uint64_t offset);

/// Opens what process `pid` holds as descriptor `fd`. No descriptor, with errno set, on failure.
Fd open_file_of(int pid, int fd);

std::uint64_t inode_of(const Fd& file);

}  // namespace shoal::os
