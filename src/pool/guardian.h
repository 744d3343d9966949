#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "env/threads.h"
#include "os/function_ref.h"
#include "pool/board.h"
#include "pool/store.h"

namespace shoal::pool {

/// The descriptors that a guardian inherits, by position. Each worker's store follows.
enum Inherited : std::uint8_t { board_file, lifeline_pipe, input_store, first_result_store };

/// What the parent writes to the lifeline.
struct Order {
  enum class Kind : std::uint8_t { start, terminate, kill, finish };

  Kind kind;
  std::uint8_t unused = 0;
  std::uint16_t worker = 0;
};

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
