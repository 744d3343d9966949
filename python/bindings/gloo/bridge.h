#pragma once

#include <memory>

#include "comm/net/router.h"

namespace shoal::python {

/// Python's handle on a router whose packets Gloo carries.
struct GlooBridge {
  std::shared_ptr<comm::Router> router;
};

}  // namespace shoal::python
