#include "cli/commands.h"
#include "cli/parse.h"
#include "env/launcher.h"
#include "os/child.h"
#include "os/self.h"

namespace shoal::cli {
namespace {

// The script's folder takes the place of the working directory in the path, before any import.
constexpr std::string_view starter =
    "import sys; sys.path[:1] == [''] and sys.path.pop(0); "
    "__import__('shoal._nodes.main')._nodes.main.main()";
constexpr const char* hash_variable = "PYTHONHASHSEED";

}  // namespace

int pool(const Invocation& invocation) {
  CLI::App app(
      "Runs a Python program once, and gives its pools the CPUs of all nodes of the job.\n"
      "Start it with srun, mpirun, mpiexec or torchrun --no-python.\n",
      "shoal pool");
  app.footer("The options are followed by SCRIPT [ARGS] or -m MODULE [ARGS].");
  os::Seconds timeout{30};
  std::string trace;
  add_seconds(app, "--node-timeout", timeout,
              "A node that is silent for this long is lost (default: 30)");
  app.add_option("--trace", trace, "Write a timeline of all workers, for Perfetto")
      ->type_name("FILE");

  const std::size_t own = count_own(app, invocation.arguments);
  if (const auto status = parse(app, invocation.arguments.first(own))) return *status;
  auto program = invocation.arguments.subspan(own);
  if (!program.empty() && program[0] == "--") program = program.subspan(1);
  if (program.empty()) return complain(app, "no program to run");
  if (program[0] == "-m" && program.size() == 1) return complain(app, "-m needs a module's name");

  std::vector<std::string> command{invocation.python};
  const env::Placement place = env::detect(os::environment(), std::nullopt, os::process_id());
  if (place.size > 1 || !place.knows_its_size || !trace.empty()) {
    // Forked workers hash a string alike, and programs that sort keys into buckets rely on that.
    if (os::value_of(os::environment(), hash_variable).empty())
      os::set_variables({{hash_variable, "1"}});
    command.insert(command.end(),
                   {"-c", std::string(starter), fmt::format("{}", timeout.count()), trace});
  }
  command.insert(command.end(), program.begin(), program.end());
  os::become(std::move(command));
}

}  // namespace shoal::cli
