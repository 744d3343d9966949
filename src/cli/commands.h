#pragma once

#include <span>
#include <string>

// The subcommands. Each takes the arguments after its name, and returns the exit status.
namespace shoal::cli {

struct Invocation {
  std::span<const std::string> arguments;
  std::string python;  ///< The interpreter of this installation.
};

/// The status for a command line that makes no sense.
inline constexpr int usage_error = 2;

int run(const Invocation& invocation);
int pool(const Invocation& invocation);
int info(const Invocation& invocation);
int plan(const Invocation& invocation);
int bench(const Invocation& invocation);
int sweep(const Invocation& invocation);

}  // namespace shoal::cli
