#pragma once

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cli/commands.h"
#include "os/fd.h"

namespace shoal::cli {

inline int complain(const CLI::App& app, std::string_view message) {
  os::warn(fmt::format("{} (see `{} --help`)", message, app.get_name()));
  return usage_error;
}

/// Returns the status to exit with, if the arguments are wrong or only ask for help.
inline std::optional<int> parse(CLI::App& app, std::span<const std::string> arguments) {
  try {
    app.parse(std::vector<std::string>(arguments.rbegin(), arguments.rend()));
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    return error.get_exit_code() == 0 ? app.exit(error) : complain(app, error.what());
  }
}

}  // namespace shoal::cli
