// Any values in the launchers' variables give a place that makes sense, or an Error.
#include "env/launcher.h"

#include <shoal/error.h>

#include "env/schemes.h"
#include "fuzz.h"
#include "os/text.h"

namespace shoal::test {
namespace {

std::vector<std::string_view> all_names() {
  std::vector<std::string_view> names{env::claims_variable, "SLURM_NODEID", "SLURM_NTASKS",
                                      "NODE_RANK", "SLURM_PTY_PORT"};
  for (const env::Scheme& scheme : env::schemes) {
    names.insert(names.end(), {scheme.rank, scheme.size, scheme.local_rank, scheme.local_size,
                               scheme.node_count});
    names.insert(names.end(), scheme.identity.begin(), scheme.identity.end());
  }
  std::erase(names, "");
  return names;
}

void try_launcher(os::Variables variables, std::optional<Launcher> named) {
  env::Placement place;
  try {
    place = env::detect(variables, named, 7);
  } catch (const Error&) {
    return;
  }
  require(0 <= place.rank && place.rank < place.size);
  require(0 <= place.local_rank && place.local_rank < place.local_size);
  require(place.local_size <= place.size);
  // A child is never the rank that its parent has claimed.
  variables[std::string(env::claims_variable)] = env::claim_all(variables, 7);
  require(env::detect(variables, std::nullopt, 8).launcher == Launcher::none);
}

}  // namespace

// Each line is a value, after a byte that chooses its variable.
void try_input(std::string_view input) {
  static const auto names = all_names();
  os::Variables variables;
  for (const std::string_view line : os::split(input, "\n")) {
    variables.emplace(names[static_cast<unsigned char>(line[0]) % names.size()], line.substr(1));
  }
  try_launcher(variables, std::nullopt);
  for (const env::Scheme& scheme : env::schemes) try_launcher(variables, scheme.launcher);
}

}  // namespace shoal::test
