#pragma once

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <cmath>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cli/commands.h"
#include "os/fd.h"
#include "os/text.h"

namespace shoal::cli {

inline int complain(const CLI::App& app, std::string_view message) {
  os::warn(fmt::format("{} (see `{} --help`)", message, app.get_name()));
  return usage_error;
}

/// For a count. CLI11 would read "010" as eight, and a number that is too large as the largest.
inline CLI::Validator in_decimal() {
  const auto rewrite = [](std::string& text) {
    const auto count = os::parse_integer(text);
    if (!count || *count < 0) return fmt::format("\"{}\" is not a count", text);
    text = std::to_string(*count);
    return std::string();
  };
  return {rewrite, ""};
}

template <class Target>
CLI::Option* add_count(CLI::App& app, const std::string& name, Target& target,
                       const std::string& help) {
  return app.add_option(name, target, help)->transform(in_decimal())->type_name("N");
}

inline void add_seconds(CLI::App& app, const std::string& name, os::Seconds& target,
                        const std::string& help) {
  const auto store = [&target, name](double seconds) {
    if (std::isnan(seconds) || seconds <= 0)
      throw CLI::ValidationError(name, "needs a positive number of seconds");
    target = os::Seconds(seconds);
  };
  app.add_option_function<double>(name, store, help)->type_name("SECONDS");
}

/// How many of `arguments` are shoal's. All from the program on are the program's, whatever they
/// are.
inline std::size_t count_own(const CLI::App& app, std::span<const std::string> arguments) {
  std::size_t count = 0;
  while (count < arguments.size() && arguments[count].starts_with('-') &&
         arguments[count] != "-m" && arguments[count] != "--") {
    const CLI::Option* option = app.get_option_no_throw(arguments[count]);
    count += option != nullptr && option->get_items_expected_max() > 0 ? 2 : 1;
  }
  return std::min(count, arguments.size());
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
