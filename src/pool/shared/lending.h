#pragma once

#include <cstdint>

#include "os/fd.h"
#include "pool/shared/segment.h"

// A worker opens its parent's shared arrays through /proc. Linux refuses that if the parent has
// changed its user, so the worker then asks for the descriptor. Each request brings a socket of its
// own for the answer, so that all workers can share the one for requests.
namespace shoal::pool {

/// The file of the parent's shared array with this inode. No descriptor if the parent has dropped
/// that, or if the pool stops.
os::Fd borrow_file(const Segment& segment, const os::Fd& requests, std::uint64_t inode);

/// Answers all requests that wait.
void lend_files(const os::Fd& requests);

}  // namespace shoal::pool
