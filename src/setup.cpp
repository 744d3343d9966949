#include <shoal/setup.h>

#include <mutex>
#include <optional>
#include <stdexcept>

#include "comm/join.h"
#include "os/cpus.h"
#include "os/environment.h"
#include "os/self.h"

namespace shoal {
namespace {

Group join_world(const SetupOptions& options) {
  if (!(options.timeout.count() > 0))
    throw std::invalid_argument("setup: timeout must be positive.");
  comm::JoinRequest request{.key = "", .patience = {.timeout = options.timeout}};
  const os::Variables variables = os::environment();
  if (variables.contains("SHOAL_JOB")) {
    request.key = variables.at("SHOAL_JOB");
    request.rank = std::stoi(variables.at("SHOAL_RANK"));
    request.size = std::stoi(variables.at("SHOAL_WORLD_SIZE"));
  }
  return comm::GroupAccess::wrap(comm::join(request));
}

const Group& world_with(const SetupOptions& options) {
  // Never destroyed: peers must see this rank exit, not leave.
  static const Group& group = *new Group(join_world(options));
  return group;
}

}  // namespace

Environment setup(const SetupOptions& options) {
  const Group& group = world_with(options);
  return {.rank = group.rank(), .world_size = group.size()};
}

Group world() { return world_with({}); }

int cpu_count() { return os::usable_cpus(); }

}  // namespace shoal
