#pragma once

#include <shoal/setup.h>

#include <memory>
#include <optional>

#include "comm/net/router.h"
#include "env/launcher.h"
#include "env/threads.h"

namespace shoal {

/// What setup() did. The bindings need more of it than the Environment.
struct Setup {
  SetupOptions options;
  Environment environment;
  Group world;
  env::ThreadPlan plan;  ///< Its changes are all the variables that were set.
  int pid;
};

/// Whether the job may span nodes with only Gloo to connect them, which Python has to bring.
bool wants_gloo(const env::Placement& place, const os::Variables& variables);

/// setup() itself, on `gloo` if that is given, and at `place` rather than where a launcher says.
/// The result lives as long as the process.
const Setup& set_up(const SetupOptions& options, const std::shared_ptr<comm::Router>& gloo = {},
                    const std::optional<env::Placement>& place = {});

/// Joins the ranks of the launcher's job, and leaves this process as if it had been started alone.
Group join_unseen(const std::shared_ptr<comm::Router>& gloo);

}  // namespace shoal
