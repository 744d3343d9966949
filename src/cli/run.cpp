#include "cli/commands.h"
#include "cli/parse.h"
#include "comm/shm/layout.h"
#include "launch/launch.h"
#include "os/file.h"

namespace shoal::cli {
namespace {

void add_options(CLI::App& app, launch::Job& job) {
  app.add_option("-n,--ranks", job.ranks, "How many ranks to start")
      ->required()
      ->transform(in_decimal())
      ->check(CLI::Range(1, comm::max_ranks));
  app.add_flag("--bind", job.bind,
               "Bind each rank to whole cores that share a cache and a NUMA node");
  app.add_flag("--tag", job.tag, "Start each line of output with its rank");
  app.add_option_function<std::string>(
         "--log-dir", [&job](const std::string& path) { job.log_directory = path; },
         "Also append each rank's output to DIR/rank-N.log")
      ->type_name("DIR");
  app.add_option_function<std::string>(
         "--trace", [&job](const std::string& path) { job.trace_file = path; },
         "Write a timeline of all ranks, for Perfetto")
      ->type_name("FILE");
  add_seconds(app, "--timeout", job.timeout, "Stop the job after this long, with status 124");
  add_seconds(app, "--grace", job.grace,
              "Kill ranks this long after asking them to stop (default: 5)");
  app.add_flag("--replace-gloo", job.replace_gloo,
               "Run the torch.distributed groups that ask for Gloo on shoal");
}

}  // namespace

int run(const Invocation& invocation) {
  launch::Job job;
  CLI::App app(
      "Starts N ranks of a program on this machine. When one fails, it stops the rest\n"
      "and exits with that rank's status.\n",
      "shoal run");
  app.footer("The options are followed by PROGRAM [ARGS], SCRIPT.py [ARGS] or -m MODULE [ARGS].");
  add_options(app, job);

  const std::size_t own = count_own(app, invocation.arguments);
  if (const auto status = parse(app, invocation.arguments.first(own))) return *status;

  auto program = invocation.arguments.subspan(own);
  if (!program.empty() && program[0] == "--") program = program.subspan(1);
  if (program.empty()) return complain(app, "no program to run");
  if (program[0] == "-m" && program.size() == 1) return complain(app, "-m needs a module's name");
  const bool is_script = program[0].ends_with(".py");
  if (is_script && os::is_missing(program[0])) {
    os::warn(fmt::format("cannot run {}: No such file or directory", program[0]));
    return 127;
  }
  if (is_script || program[0] == "-m") job.command.push_back(invocation.python);
  job.command.insert(job.command.end(), program.begin(), program.end());
  return launch::run(job);
}

}  // namespace shoal::cli
