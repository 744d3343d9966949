#pragma once

#include <cstdint>

#include "sched/run_log.h"

// What the parent and the other processes of a pool tell each other, beside items and results.
namespace shoal::pool {

/// The descriptors that a fork server inherits, by position. Each worker's store follows.
enum Inherited : std::uint8_t {
  segment_file,
  lifeline_pipe,
  lending_socket,
  input_store,
  first_result_store
};

/// What the parent writes to the lifeline.
struct WorkerCommand {
  enum class Kind : std::uint8_t {
    start,
    terminate,
    terminate_if_uninterruptible,  ///< If the worker ignores SIGINT.
    kill,
    interrupt_all,  ///< As Ctrl-C would, so it reaches what the workers have started too.
    finish,         ///< Ends the workers and the fork server.
    finish_all,     ///< Also ends what the workers have started.
  };

  Kind kind;
  std::uint8_t unused = 0;
  std::uint16_t worker = 0;
};

/// What a worker sends ahead of a result that it has timed.
struct Timing {
  sched::Lap lap;
  std::int64_t pid;
};

}  // namespace shoal::pool
