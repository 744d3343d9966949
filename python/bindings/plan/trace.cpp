#include <fmt/format.h>
#include <nanobind/stl/optional.h>

#include <memory>

#include "bindings/gil.h"
#include "bindings/module.h"
#include "env/launcher.h"
#include "os/self.h"
#include "os/text.h"
#include "trace/session.h"

namespace shoal::python {
namespace {

// For ranks that have joined no group. A launcher may give the same identity to its next job, so
// its own process is part of it.
std::optional<trace::Company> company_by_launcher() {
  try {
    const env::Placement place = env::detect(os::environment(), std::nullopt, os::process_id());
    if (place.size == 1) return std::nullopt;
    const int launcher = env::launcher_process(place, os::environment());
    return trace::Company{.id = os::stable_hash(fmt::format("{}/{}", place.job, launcher)),
                          .rank = place.rank,
                          .has_strangers = place.local_size < place.size};
  } catch (const Error&) {
    return std::nullopt;
  }
}

struct Trace {
  Trace(const nb::bytes& path, std::uint64_t most_events, const std::optional<nb::bytes>& command)
      : session(std::make_unique<trace::Session>(
            path.c_str(), most_events, company_by_launcher(),
            command ? std::optional<std::string>(command->c_str()) : std::nullopt)) {}

  void finish() {
    const auto ending = std::move(session);
    if (ending) without_gil([&] { ending->finish(); });
  }

  std::unique_ptr<trace::Session> session;
};

}  // namespace

void bind_trace(nb::module_& module) {
  nb::class_<Trace>(module, "Trace")
      .def(nb::init<const nb::bytes&, std::uint64_t, const std::optional<nb::bytes>&>(), nb::arg(),
           nb::arg(), nb::arg().none())
      .def("finish", &Trace::finish);
  module.def("is_tracing", trace::is_on);
}

}  // namespace shoal::python
