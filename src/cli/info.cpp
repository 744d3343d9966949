#include <fmt/format.h>
#include <fmt/ranges.h>
#include <shoal/error.h>

#include <set>

#include "cli/commands.h"
#include "cli/json.h"
#include "cli/parse.h"
#include "env/launcher.h"
#include "env/threads.h"
#include "kernels/reduce.h"
#include "launch/launch.h"
#include "mpi/loader.h"
#include "os/cgroup.h"
#include "os/libraries.h"
#include "os/limits.h"
#include "os/memory.h"
#include "os/self.h"
#include "os/text.h"
#include "os/topology.h"

namespace shoal::cli {
namespace {

// A bad environment is what a bug report most needs to show.
Json launcher_report(const os::Variables& variables) {
  try {
    const env::Placement place = env::detect(variables, std::nullopt, os::process_id());
    Json report{{"name", to_string(place.launcher)}, {"rank", place.rank},
                {"world_size", place.size},          {"local_rank", place.local_rank},
                {"local_size", place.local_size},    {"variables", place.evidence}};
    if (!place.hint.empty()) report["hint"] = place.hint;
    return report;
  } catch (const Error& error) {
    return {{"error", error.what()}};
  }
}

Json replace_gloo_report(const os::Variables& variables) {
  const std::string_view value = os::value_of(variables, launch::replace_gloo_variable);
  if (value.empty() || value == "0" || value == "1") return value == "1";
  return {{"error", fmt::format("{}={} must be 0 or 1.", launch::replace_gloo_variable, value)}};
}

void add_machine(Json& report) {
  const os::Topology topology = os::this_topology();
  report["cpus"] = {{"usable", os::usable_cpus()},
                    {"allowed", os::allowed_cpus().count()},
                    {"cores", topology.cores.size()},
                    {"quota", or_null(os::cgroup_cpu_quota())}};
  report["caches"] = caches_of(topology);
  for (const auto& node : topology.numa_nodes) {
    report["numa_nodes"].push_back(
        {{"node", node.number}, {"bytes", node.bytes}, {"cpus", node.cpus}});
  }
  report["vector_target"] = kernels::vector_target();
}

Json threads_report(const os::Variables& variables) {
  Json report;
  for (const std::string_view name : env::thread_variables()) {
    const std::string_view value = os::value_of(variables, name);
    report[std::string(name)] = value.empty() ? Json() : Json(value);
  }
  return report;
}

Json limits_report() {
  const os::Limit files = os::limit_on(os::Resource::open_files);
  return {{"open_files", or_null(files.soft)},
          {"open_files_hard", or_null(files.hard)},
          {"processes", or_null(os::limit_on(os::Resource::processes).soft)},
          {"address_space_bytes", or_null(os::limit_on(os::Resource::address_space).soft)},
          {"file_size_bytes", or_null(os::limit_on(os::Resource::file_size).soft)},
          {"available_memory_bytes", os::available_memory()}};
}

Json mpi_report() {
  Json found = Json::array();
  std::set<const void*> seen;
  for (const std::string& name : mpi::library_names()) {
    const os::Library library = os::Library::load(name);
    // The standard allows this call before MPI_Init.
    auto* get_version = library.function<int(char*, int*)>("MPI_Get_library_version");
    std::string text(std::size_t{16} * 1024, '\0');
    int length = 0;
    if (get_version == nullptr || get_version(text.data(), &length) != 0) continue;
    if (!seen.insert(reinterpret_cast<const void*>(get_version)).second) continue;
    text.resize(text.find_first_of(std::string_view(",\n\0", 3)));
    found.push_back(
        {{"library", name}, {"version", fmt::format("{}", fmt::join(os::split(text), " "))}});
  }
  return {{"available", !found.empty()},
          {"libraries", found},
          {"plugins", mpi::plugins_in(os::own_directory() + "/" SHOAL_PLUGINS)}};
}

std::string show_value(std::string_view key, const Json& value) {
  if (value.is_null() || value.empty()) return "none";
  if (value.is_string()) return value.get<std::string>();
  if (value.is_boolean()) return value.get<bool>() ? "yes" : "no";
  return key.ends_with("bytes") ? os::format_bytes(value.get<double>()) : value.dump();
}

void print_text(const Json& section, const std::string& indent) {
  for (const auto& [key, value] : section.items()) {
    if (!value.is_structured() || value.empty()) {
      fmt::print("{}{}: {}\n", indent, key, show_value(key, value));
      continue;
    }
    fmt::print("{}{}:\n", indent, key);
    if (value.is_object()) {
      print_text(value, indent + "  ");
      continue;
    }
    for (const Json& row : value) {
      std::vector<std::string> cells;
      for (const auto& cell : row.items()) {
        cells.push_back((row.is_object() ? cell.key() + ": " : "") +
                        show_value(cell.key(), cell.value()));
      }
      fmt::print("{}  {}\n", indent, fmt::join(cells, ", "));
    }
  }
}

}  // namespace

int info(const Invocation& invocation) {
  bool as_json = false;
  CLI::App app("Prints what shoal sees of this machine and its launcher, for a bug report.\n",
               "shoal info");
  app.add_flag("--json", as_json, "Print JSON");
  if (const auto status = parse(app, invocation.arguments)) return *status;

  const os::Variables variables = os::environment();
  const std::string kernel = os::read_file("/proc/sys/kernel/osrelease").value_or("");
  Json report{{"version", SHOAL_VERSION},
              {"kernel", kernel.substr(0, kernel.find('\n'))},
              {"python", invocation.python},
              {"launcher", launcher_report(variables)},
              {"replace_gloo", replace_gloo_report(variables)}};
  add_machine(report);
  report["threads"] = threads_report(variables);
  report["limits"] = limits_report();
  report["mpi"] = mpi_report();
  if (as_json) {
    print_json(report);
  } else {
    print_text(report, "");
  }
  return 0;
}

}  // namespace shoal::cli
