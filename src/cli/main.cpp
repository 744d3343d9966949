#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <exception>
#include <string_view>
#include <vector>

#include "cli/commands.h"
#include "os/fd.h"
#include "trace/rescue.h"

namespace shoal::cli {
namespace {

struct Subcommand {
  std::string_view name;
  std::string_view summary;
  int (*run)(const Invocation&);
};

constexpr std::array subcommands{
    Subcommand{"run", "Start the ranks of a job on this machine", run},
    Subcommand{"pool", "Run a Python program whose pools span the nodes of a job", pool},
    Subcommand{"info", "Print what shoal sees of this machine and its launcher", info},
    Subcommand{"bench", "Time the collectives on this machine", bench},
    Subcommand{"plan", "Compare ways to divide a job into chunks", plan},
    Subcommand{"sweep", "Measure how array work scales with tile size and processes", sweep},
};

void print_help() {
  fmt::print("Usage: shoal COMMAND [ARGUMENTS]\n\n");
  for (const Subcommand& each : subcommands) fmt::print("  {:<11}{}\n", each.name, each.summary);
  fmt::print("  {:<11}{}\n\nEach command takes --help.\n", "--version", "Print the version");
}

int dispatch(std::span<const std::string> arguments) {
  std::string python = "python3";
  // The wheel's console script puts these in front.
  if (arguments.size() >= 2 && arguments[0] == "--python") {
    python = arguments[1];
    arguments = arguments.subspan(2);
  }
  if (arguments.empty() || arguments[0] == "--help" || arguments[0] == "-h") {
    print_help();
    return arguments.empty() ? usage_error : 0;
  }
  if (arguments.size() == 2 && arguments[0] == trace::rescue_option) {
    trace::rescue(arguments[1]);
    return 0;
  }
  if (arguments[0] == "--version") {
    fmt::print("shoal {}\n", SHOAL_VERSION);
    return 0;
  }
  const auto* found = std::ranges::find(subcommands, arguments[0], &Subcommand::name);
  if (found != subcommands.end()) return found->run({arguments.subspan(1), python});
  os::warn(fmt::format("unknown command \"{}\" (see `shoal --help`)", arguments[0]));
  return usage_error;
}

}  // namespace
}  // namespace shoal::cli

int main(int argc, char** argv) {
  try {
    const int status = shoal::cli::dispatch(std::vector<std::string>(argv + 1, argv + argc));
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0)
      shoal::os::throw_errno("write the output");
    return status;
  } catch (const std::exception& error) {
    shoal::os::warn(error.what());
    return 1;
  }
}
