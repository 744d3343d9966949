#include <filesystem>

#include "cli/commands.h"
#include "cli/parse.h"
#include "comm/layout.h"
#include "launch/launch.h"

namespace shoal::cli {
namespace {

// How many of `arguments` are shoal's. All from the program on are the program's, whatever they
// are.
std::size_t count_own(const CLI::App& app, std::span<const std::string> arguments) {
  std::size_t count = 0;
  while (count < arguments.size() && arguments[count].starts_with('-') &&
         arguments[count] != "-m" && arguments[count] != "--") {
    const CLI::Option* option = app.get_option_no_throw(arguments[count]);
    count += option != nullptr && option->get_items_expected_max() > 0 ? 2 : 1;
  }
  return std::min(count, arguments.size());
}

}  // namespace

int run(const Invocation& invocation) {
  launch::Job job;
  CLI::App app(
      "Starts N ranks of a program on this machine. When one fails, it stops the rest\n"
      "and exits with that rank's status.\n",
      "shoal run");
  app.footer("The options are followed by PROGRAM [ARGS], SCRIPT.py [ARGS] or -m MODULE [ARGS].");
  app.add_option("-n,--ranks", job.ranks, "How many ranks to start")
      ->required()
      ->check(CLI::Range(1, comm::max_ranks));

  const std::size_t own = count_own(app, invocation.arguments);
  if (const auto status = parse(app, invocation.arguments.first(own))) return *status;

  auto program = invocation.arguments.subspan(own);
  if (!program.empty() && program[0] == "--") program = program.subspan(1);
  if (program.empty()) return complain(app, "no program to run");
  if (program[0] == "-m" && program.size() == 1) return complain(app, "-m needs a module's name");
  const bool is_script = program[0].ends_with(".py");
  if (is_script && !std::filesystem::exists(program[0])) {
    os::warn(fmt::format("cannot run {}: No such file or directory", program[0]));
    return 127;
  }
  if (is_script || program[0] == "-m") job.command.push_back(invocation.python);
  job.command.insert(job.command.end(), program.begin(), program.end());
  return launch::run(job);
}

}  // namespace shoal::cli
