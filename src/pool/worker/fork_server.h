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
#include "pool/worker/greeting.h"

namespace shoal::pool {

/// What a new worker has of its pool.
struct WorkerContext {
  int worker;
  std::shared_ptr<Segment> segment;
  std::shared_ptr<BlobStore> inputs;
  std::shared_ptr<BlobStore> results;
  env::ThreadPlan plan;  ///< Already applied. Its changes are all the variables that were set.
};

/// Makes this process, which has one thread, the pool's fork server. It starts each worker and each
/// replacement with `fork`, and reports their ends. It ends all its descendants if the parent
/// orders that or dies. Returns only in a new worker.
///
/// On another node than the program's, it first calls `prepare`, unless the pool ends meanwhile.
WorkerContext run_fork_server(std::span<const int> inherited, os::FunctionRef<int()> fork,
                              os::FunctionRef<void(const Greeting&)> prepare);

}  // namespace shoal::pool
