#pragma once

#include <memory>
#include <string>
#include <vector>

#include "bindings/module.h"
#include "comm/net/queue_transport.h"
#include "comm/net/router.h"

namespace shoal::python {

/// A router whose packets Python's threads carry, over Gloo. The core never calls into Python.
class GlooBridge {
 public:
  GlooBridge(int address, std::vector<std::uint64_t> labels, std::string key);

  [[nodiscard]] const std::shared_ptr<comm::Router>& router() const { return router_; }
  [[nodiscard]] comm::QueueTransport& queue() const { return *queue_; }

 private:
  std::shared_ptr<comm::QueueTransport> queue_;
  std::shared_ptr<comm::Router> router_;
};

}  // namespace shoal::python
