#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "env/threads.h"
#include "os/function_ref.h"
#include "pool/shared/blob_store.h"
#include "pool/shared/control.h"
#include "pool/shared/segment.h"

namespace shoal::pool {

/// What a new worker has of its pool.
struct Seat {
  int worker;
  std::unique_ptr<Board> board;
  std::shared_ptr<Store> inputs;
  std::shared_ptr<Store> results;
  env::ThreadPlan plan;  ///< Already applied. Its changes are all the variables that were set.
};

/// Makes this process, which has one thread, the pool's guardian. It starts each worker and each
/// replacement with `fork`, reports their ends, and ends all its descendants when the parent orders
/// that or dies. Returns only in a new worker.
Seat guard(std::span<const int> inherited, os::FunctionRef<int()> fork);

}  // namespace shoal::pool
