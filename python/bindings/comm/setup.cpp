#include "setup.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>

#include <algorithm>
#include <stdexcept>

#include "bindings/arguments.h"
#include "bindings/gil.h"
#include "bindings/gloo/bridge.h"
#include "os/clock.h"
#include "os/cpus.h"
#include "os/self.h"

namespace shoal::python {
namespace {

std::optional<Launcher> to_launcher(nb::handle value) {
  const auto& names = detail::launcher_names;
  const bool is_text = nb::isinstance<nb::str>(value);
  if (is_text) {
    const auto name = nb::cast<std::string_view>(value);
    if (name == "auto") return std::nullopt;
    const auto* found = std::ranges::find(names, name);
    if (found != names.end()) return static_cast<Launcher>(found - names.begin());
  }
  const std::string message = fmt::format(R"(setup: launcher must be one of "auto", "{}", not {}.)",
                                          fmt::join(names, R"(", ")"), nb::repr(value).c_str());
  if (is_text) throw std::invalid_argument(message);
  throw_type_error(message);
}

// `met` is a rank, a size and a key from torch.distributed. Returns the environment's fields, the
// world group, the variables that were set, and whether loaded libraries take the thread limit even
// if they run fewer.
nb::object set_up_from_python(nb::handle launcher, nb::handle threads, nb::handle open_files,
                              double timeout, const GlooBridge* bridge,
                              const std::optional<std::tuple<int, int, std::string>>& met) {
  SetupOptions options{.launcher = to_launcher(launcher), .timeout = os::Seconds(timeout)};
  if (!threads.is_none()) options.threads = to_int("setup", "threads", threads);
  const std::int64_t files = to_int64("setup", "open_files", open_files);
  if (files < 0) throw std::invalid_argument("setup: open_files must not be negative.");
  options.open_files = static_cast<std::uint64_t>(files);

  std::optional<env::Placement> given;
  if (met) {
    const auto& [rank, size, key] = *met;
    given = {.launcher = Launcher::pytorch,
             .rank = rank,
             .size = size,
             .local_rank = rank,
             .local_size = size,
             .job = key};
  }
  const Setup* done = value_without_gil(
      [&] { return &set_up(options, bridge != nullptr ? bridge->router : nullptr, given); });
  const Environment& place = done->environment;
  const nb::dict fields;
  fields["rank"] = place.rank;
  fields["world_size"] = place.world_size;
  fields["local_rank"] = place.local_rank;
  fields["local_size"] = place.local_size;
  fields["node"] = place.node;
  fields["node_count"] = place.node_count;
  fields["launcher"] = to_string(place.launcher);
  fields["threads"] = place.threads;
  fields["timestamp"] = place.timestamp;
  return nb::make_tuple(fields, Group(done->world), done->plan.changes, done->plan.exact);
}

// This process's rank, the job's size or else at least 2, whether setup() should be given a
// GlooBridge, and whether torch.distributed would know more.
nb::object detect_place(nb::handle launcher) {
  const os::Variables variables = os::environment();
  const env::Placement place = env::detect(variables, to_launcher(launcher), os::process_id());
  return nb::make_tuple(place.rank, place.knows_its_size ? place.size : std::max(place.size, 2),
                        wants_gloo(place, variables),
                        place.launcher == Launcher::pytorch && !place.knows_its_node);
}

Group from_mpi(int handle, double timeout) {
  return value_without_gil([&] { return detail::from_mpi(handle, os::Seconds(timeout)); });
}

}  // namespace

void bind_setup(nb::module_& module) {
  const auto any = nb::arg().none();
  module.attr("default_timeout") = SetupOptions{}.timeout.count();
  module.attr("default_open_files") = SetupOptions{}.open_files;
  module.def("setup", set_up_from_python, any, any, any, nb::arg(), any, any);
  module.def(
      "join_unseen",
      [](const GlooBridge* bridge) {
        return value_without_gil(
            [&] { return join_unseen(bridge != nullptr ? bridge->router : nullptr); });
      },
      any);
  module.def("detect_place", detect_place, any);
  module.def("from_mpi", from_mpi);
  module.def("cpu_count", cpu_count);
  module.def("assume_cpus", os::assume_cpus);
}

}  // namespace shoal::python
