#pragma once

#include <memory>
#include <string>
#include <vector>

#include "comm/nodes/fabric.h"
#include "module.h"

namespace shoal::python {

class Outbox;

/// A fabric whose packets Python's threads carry, over Gloo. The core never calls into Python.
class Bridge {
 public:
  Bridge(int address, std::vector<std::uint64_t> labels, std::string key);

  [[nodiscard]] const std::shared_ptr<comm::Fabric>& fabric() const { return fabric_; }
  [[nodiscard]] Outbox& outbox() const { return *outbox_; }

 private:
  std::shared_ptr<Outbox> outbox_;
  std::shared_ptr<comm::Fabric> fabric_;
};

}  // namespace shoal::python
