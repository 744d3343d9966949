#include <shoal/pool.h>

#include "cli/commands.h"
#include "cli/json.h"
#include "cli/parse.h"
#include "os/cpus.h"
#include "os/limits.h"
#include "os/output_file.h"
#include "plot/curves.h"
#include "plot/report.h"
#include "plot/timeline.h"
#include "sched/cost_file/cost_file.h"

namespace shoal::cli {
namespace {

using sched::Schedule;

struct Request {
  sched::Workload workload{.workers = os::usable_cpus()};
  std::optional<std::int64_t> items;
  double cost = 1;
  std::optional<std::string> cost_file;
  sched::CostFormat format;
  std::optional<std::string> policy;
  std::optional<std::int64_t> chunksize;
  bool calibrate = false;
  bool curves = false;
  std::optional<std::string> svg_file;
  bool as_json = false;
};

void add_job_options(CLI::App& app, Request& request) {
  add_count(app, "-w,--workers", request.workload.workers,
            "How many workers (default: the usable CPUs)");
  add_count(app, "--items", request.items, "How many items");
  auto* cost = app.add_option("--cost", request.cost, "What each item costs (default: 1)")
                   ->type_name("SECONDS");
  auto* file = app.add_option("--costs", request.cost_file,
                              "Each item's seconds: one per line, or a CSV or TSV column")
                   ->type_name("FILE")
                   ->excludes(cost);
  app.add_option("--column", request.format.column, "That column's name, or its number from 1")
      ->needs(file);
  app.add_option("--decimal", request.format.decimal, R"(That file's decimal mark, "." or ",")")
      ->needs(file);
  app.add_option("--separator", request.format.separator,
                 R"(The character between that file's columns, such as "," or "\t")")
      ->needs(file);
  app.add_option("--policy", request.policy, "Only this one: naive, stdlib, adaptive or fixed");
  add_count(app, "--chunksize", request.chunksize, "Also plan chunks of this fixed size");
  add_count(app, "--factor", request.workload.factor,
            "Chunks per worker under stdlib (default: 4)");
}

void add_overhead_options(CLI::App& app, Request& request) {
  sched::Overhead& overhead = request.workload.overhead;
  auto* calibrate =
      app.add_flag("--calibrate", request.calibrate, "Measure the overhead with a short run");
  const auto add = [&](const char* name, double& target, const char* help) {
    app.add_option(name, target, help)->type_name("SECONDS")->excludes(calibrate);
  };
  add("--overhead", overhead.per_chunk, "Overhead for each chunk");
  add("--item-overhead", overhead.per_item, "Overhead for each item");
  add("--byte-overhead", overhead.per_byte, "Overhead for each byte");
  app.add_option("--item-bytes", request.workload.item_bytes,
                 "Of each item's argument and result together")
      ->type_name("N");
}

sched::Overhead measure_overhead(const sched::Workload& workload) {
  std::optional<Pool<std::string, std::size_t>> pool;
  std::vector<std::string> items;
  const auto time = [&](const sched::Trial& trial) {
    if (!pool || pool->size() != trial.workers) {
      pool.emplace([](const std::string& item) { return item.size(); },
                   PoolOptions{.processes = trial.workers});
    }
    items.assign(trial.items, std::string(trial.bytes, 'x'));
    const double start = os::now();
    pool->map(items, trial.chunksize);
    return os::now() - start;
  };
  return sched::calibrate(workload.workers, os::usable_cpus(), workload.item_bytes, time);
}

// Returns a line about where they came from.
std::string find_costs(Request& request) {
  sched::Costs& costs = request.workload.costs;
  if (!request.cost_file) {
    if (!request.items) throw std::invalid_argument("give --items or --costs.");
    costs.append(static_cast<std::uint64_t>(*request.items), request.cost);
    return "";
  }
  const std::string name = request.cost_file == "-" ? "/dev/stdin" : *request.cost_file;
  sched::CostFile file =
      sched::parse_costs(name, os::read_text(name, sched::most_file_bytes), request.format);
  costs = std::move(file.costs);
  if (request.items && std::cmp_not_equal(*request.items, costs.count())) {
    throw std::invalid_argument(
        fmt::format("--items is {}, but {} holds {} costs.", *request.items, name, costs.count()));
  }
  return fmt::format("Costs from {}: {}.\n", *request.cost_file, file.reading);
}

Json to_json(const Schedule& schedule) {
  return {{"policy", schedule.policy_name()},
          {"chunksize", or_null(schedule.chunksize)},
          {"chunk_count", schedule.totals.chunk_count},
          {"last_chunk", schedule.totals.last_chunk},
          {"makespan", schedule.totals.makespan},
          {"ade", schedule.ade},
          {"rde", schedule.rde()},
          {"pe", schedule.pe}};
}

Json to_json(const sched::Model& model, std::span<const Schedule> schedules) {
  const auto [per_chunk, per_item, per_byte] = model.workload().overhead;
  Json report{
      {"workers", model.workers()},
      {"items", model.costs().count()},
      {"total_cost", model.costs().total()},
      {"cv", model.variation()},
      {"spread", model.spread()},
      {"overhead", {{"per_chunk", per_chunk}, {"per_item", per_item}, {"per_byte", per_byte}}},
      {"recommended_chunksize", model.recommended_size()}};
  for (const Schedule& each : schedules) report["schedules"].push_back(to_json(each));
  return report;
}

void answer(Request request) {
  const sched::Chunking chunking = sched::chunking_of(request.policy, request.chunksize);
  const std::string source = find_costs(request);
  if (request.calibrate) request.workload.overhead = measure_overhead(request.workload);
  const auto model = std::make_shared<const sched::Model>(std::move(request.workload));
  std::vector<Schedule> schedules{sched::plan(model, chunking)};
  if (!request.policy) schedules = sched::compare(schedules.front());
  const plot::Picture picture = request.curves ? plot::curves(*model) : plot::timeline(schedules);
  if (request.svg_file) os::OutputFile(*request.svg_file, plot::svg_kind).replace(picture.svg);
  if (request.as_json) return print_json(to_json(*model, schedules));
  fmt::print("{}{}\n{}", source, plot::report(schedules), picture.text);
}

}  // namespace

int plan(const Invocation& invocation) {
  Request request;
  CLI::App app("Compares ways to divide a job's items into chunks, and recommends a chunk size.\n",
               "shoal plan");
  add_job_options(app, request);
  add_overhead_options(app, request);
  app.add_flag("--curves", request.curves, "Draw how the policies change with the number of items");
  app.add_option("--svg", request.svg_file, "Also save the picture")->type_name("FILE");
  app.add_flag("--json", request.as_json, "Print JSON");
  if (const auto status = parse(app, invocation.arguments)) return *status;
  try {
    answer(std::move(request));
  } catch (const std::invalid_argument& error) {
    return complain(app, error.what());
  } catch (const std::bad_alloc&) {
    throw MemoryError(fmt::format("there is not enough memory for this plan ({}).",
                                  os::describe_limit(os::Resource::address_space)));
  }
  return 0;
}

}  // namespace shoal::cli
