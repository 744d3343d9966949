#pragma once

#include <atomic>
#include <memory>
#include <optional>

#include "bindings/module.h"
#include "pool/parent/engine.h"

namespace shoal::python {

struct PythonEngine {
  std::shared_ptr<pool::Engine> engine;
};

/// Lets a job run on other nodes, until a pickler finds something that cannot leave this one.
struct Tether {
  std::shared_ptr<std::atomic<bool>> is_tied = std::make_shared<std::atomic<bool>>(false);
};

PoolOptions to_pool_options(nb::handle processes, nb::handle threads,
                            std::optional<double> task_timeout, nb::handle retries);

/// Each of `values` is a message.
void write_greeting(const nb::tuple& values, nb::handle dumps, pool::MessageWriter& writer);

}  // namespace shoal::python
