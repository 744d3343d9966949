#include "sweep/sweep.h"

#include "cli/commands.h"
#include "cli/json.h"
#include "cli/parse.h"
#include "os/cpus.h"
#include "os/limits.h"
#include "os/output_file.h"
#include "os/streams.h"
#include "plot/picture.h"
#include "sweep/report.h"

namespace shoal::cli {
namespace {

constexpr std::string_view default_picture = "sweep.svg";

// One line that is rewritten on a terminal, and elsewhere a line for each tenth.
class Progress {
 public:
  Progress() = default;
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() {
    if (is_terminal_) os::write_all(os::standard_error, "\r\033[K");
  }

  void show(double share) {
    const int step = is_terminal_ ? 1 : 10;
    const int percent = static_cast<int>(share * 100) / step * step;
    if (std::exchange(shown_, percent) == percent) return;
    os::write_all(os::standard_error,
                  fmt::format("Measuring: {}%{}", percent, is_terminal_ ? '\r' : '\n'));
  }

 private:
  bool is_terminal_ = os::is_terminal(os::standard_error);
  int shown_ = -1;
};

Json to_json(const sweep::Sweep& sweep, const sweep::Row& row) {
  return {{"varied", row.varied == sweep::Varied::tile ? "tile" : "array"},
          {"scaling", row.scaling == sweep::Scaling::weak ? "weak" : "strong"},
          {"output", row.load.kernel == sweep::Kernel::reused ? "reused" : "fresh"},
          {"bytes", row.size},
          {"processes", row.load.processes},
          {"seconds", row.seconds()},
          {"bytes_per_second", row.throughput()},
          {"share_of_memory_limit", row.throughput() / sweep.memory_limit},
          {"compute_slowdown", sweep.compute_slowdown.at(row.load.processes)},
          {"context_switches_per_second", row.sample.switches},
          {"page_faults_per_byte", row.sample.faults},
          {"cache_misses_per_byte", or_null(row.sample.misses)}};
}

Json to_json(const sweep::Sweep& sweep, const os::Topology& topology) {
  const sweep::Advice advice = sweep::advise(sweep, topology);
  Json report{{"recommended", {{"tile_bytes", advice.tile_bytes}, {"processes", advice.processes}}},
              {"array_bytes", sweep.array_bytes},
              {"memory_limit_bytes_per_second", sweep.memory_limit},
              {"rounds", sweep.rounds},
              {"caches", caches_of(topology)}};
  for (const sweep::Row& row : sweep.rows) report["rows"].push_back(to_json(sweep, row));
  return report;
}

// A limit on the address space holds for each process, and not for all together.
sweep::Sweep plan_here(const sweep::SweepOptions& options, const os::Topology& topology) {
  const int cpus = os::usable_cpus();
  const std::uint64_t memory = os::available_memory();
  const std::uint64_t each =
      std::min(os::limit_on(os::Resource::address_space).soft.value_or(memory), memory);
  const int most = options.processes.empty()
                       ? cpus
                       : std::clamp(std::ranges::max(options.processes), 1, 1 << 16);
  return sweep::plan_sweep(options, topology, cpus,
                           std::min(memory, each * static_cast<std::uint64_t>(most)));
}

// Returns where.
std::string save_picture(std::string_view svg, const std::optional<std::string>& named) {
  std::fflush(stdout);  // The picture may go there too.
  std::string name = named ? *named : os::create_unused(default_picture).string();
  os::OutputFile(name, plot::svg_kind).replace(svg);
  return name;
}

}  // namespace

int sweep(const Invocation& invocation) {
  sweep::SweepOptions options;
  std::optional<std::string> svg_file;
  bool as_json = false;
  CLI::App app(
      "Times complex conjugation by tile size, array size and number of processes, shows what\n"
      "limits it, and recommends a tile size and a number of processes.\n",
      "shoal sweep");
  add_seconds(app, "--seconds", options.duration, "About how long to measure (default: 30)");
  app.add_option("-n,--processes", options.processes,
                 "Which numbers, such as 1,4,16 (default: up to all CPUs)")
      ->delimiter(',')
      ->transform(in_decimal())
      ->type_name("N,...");
  app.add_option("--array-size", options.array_bytes,
                 "The largest array (default: 128MiB, if that fits)")
      ->transform(CLI::AsSizeValue(false).description(""))
      ->type_name("BYTES");
  app.add_option("--svg", svg_file,
                 "Where to save the picture (default: sweep.svg, or sweep-2.svg and so on)")
      ->type_name("FILE");
  app.add_flag("--json", as_json, "Print JSON");
  if (const auto status = parse(app, invocation.arguments)) return *status;
  if (std::isinf(options.duration.count())) return complain(app, "--seconds must be finite");

  const os::Topology topology = os::this_topology();
  sweep::Sweep sweep;
  try {
    sweep = plan_here(options, topology);
  } catch (const std::invalid_argument& error) {
    return complain(app, error.what());
  }
  os::check_writable(svg_file.value_or(os::unused_name(default_picture)), plot::svg_kind);
  {
    Progress progress;
    sweep::run_sweep(sweep, topology, options.duration,
                     [&](double share) { progress.show(share); });
  }
  if (as_json) {
    print_json(to_json(sweep, topology));
  } else {
    fmt::print("{}", sweep::sweep_tables(sweep, topology));
  }
  const std::string saved = save_picture(sweep::sweep_svg(sweep, topology), svg_file);
  fmt::print(as_json ? stderr : stdout, "The picture is in {}.\n", saved);
  return 0;
}

}  // namespace shoal::cli
