#include <shoal/setup.h>

#include "cli/commands.h"
#include "cli/json.h"
#include "cli/parse.h"
#include "comm/shm/layout.h"
#include "launch/launch.h"
#include "os/cpus.h"
#include "os/self.h"
#include "plot/words.h"
#include "timing/collectives.h"

namespace shoal::cli {
namespace {

constexpr os::Seconds bench_duration{30};

void print_as_json(const timing::Report& report) {
  Json json{{"ranks", report.ranks}, {"tree", report.has_tree}, {"threads", report.threads}};
  for (const timing::Row& row : report.rows) {
    json["rows"].push_back({{"call", row.call},
                            {"bytes", row.bytes},
                            {"seconds", row.seconds},
                            {"algorithm", row.algorithm}});
  }
  print_json(json);
}

void print_as_table(const timing::Report& report) {
  std::vector<plot::Cells> cells{{"Call", "Size", "Time", "Algorithm"}};
  for (const timing::Row& row : report.rows) {
    cells.push_back({std::string(row.call),
                     row.bytes > 0 ? os::format_bytes(static_cast<double>(row.bytes)) : "",
                     plot::duration(row.seconds), std::string(row.algorithm)});
  }
  fmt::print("{}{}, with {} each for large calls\n\n{}", plot::count_of(report.ranks, "rank"),
             report.has_tree ? " in a tree" : "", plot::count_of(report.threads, "thread"),
             plot::table(cells));
}

int be_a_rank(bool as_json) {
  setup({.threads = 1});  // No library here has threads, so there is nothing to tell the user.
  const Group all = world();
  const timing::Report report = timing::time_collectives(all, bench_duration);
  if (all.rank() == 0) as_json ? print_as_json(report) : print_as_table(report);
  return 0;
}

}  // namespace

int bench(const Invocation& invocation) {
  const int cores = std::min(static_cast<int>(os::this_topology().cores.size()), os::usable_cpus());
  launch::Job job;
  job.command = {"/proc/self/exe", "bench", "--as-rank"};
  job.ranks = std::clamp(cores, 2, comm::max_ranks);
  bool as_json = false;
  bool is_rank = false;
  CLI::App app("Times the collectives on this machine, and names the algorithm that each takes.\n",
               "shoal bench");
  app.add_option("-n,--ranks", job.ranks, "How many ranks to start (default: one for each core)")
      ->transform(in_decimal())
      ->check(CLI::Range(2, comm::max_ranks));
  app.add_flag("--json", as_json, "Print JSON");
  app.add_flag("--as-rank", is_rank)->group("");
  if (const auto status = parse(app, invocation.arguments)) return *status;
  if (is_rank) return be_a_rank(as_json);
  if (as_json) job.command.emplace_back("--json");
  job.bind = job.ranks <= cores;
  return launch::run(job);
}

}  // namespace shoal::cli
