#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "comm/communicator.h"

// Groups that are made from another.
namespace shoal::comm {

/// Collective on `parent`. Returns null to a rank without a colour.
std::shared_ptr<Communicator> split(Communicator& parent, std::optional<std::int64_t> color,
                                    std::int64_t key);

/// Collective on `parent`. A group of the same ranks, whose calls are independent of the parent's.
std::shared_ptr<Communicator> duplicate(Communicator& parent, Operation purpose);

/// Forms the group of these ranks of `parent`, in this order. Only they call it. They find each
/// other by `label`, or without one by the name.
std::shared_ptr<Communicator> subgroup(Communicator& parent, const std::vector<int>& ranks,
                                       const std::string& name, Timeouts timeouts,
                                       const std::optional<std::string>& label = {});

}  // namespace shoal::comm
