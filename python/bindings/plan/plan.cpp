#include <fmt/format.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings/arguments.h"
#include "bindings/gil.h"
#include "os/output_file.h"
#include "plot/advice.h"
#include "plot/curves.h"
#include "plot/report.h"
#include "plot/timeline.h"
#include "sched/cost_file/cost_file.h"

namespace shoal::python {
namespace {

using sched::Costs;
using sched::Schedule;
using Triple = std::tuple<double, double, double>;

Costs equal_costs(nb::handle items, double each) {
  const std::int64_t count = to_int64("plan", "items", items);
  if (count < 0)
    throw std::invalid_argument(fmt::format("items must not be negative, but is {}.", count));
  Costs costs;
  costs.append(static_cast<std::uint64_t>(count), each);
  return costs;
}

Costs listed_costs(const nb::iterable& values) {
  Costs costs;
  for (const nb::handle value : values) {
    const double cost = PyFloat_AsDouble(value.ptr());
    if (cost == -1 && PyErr_Occurred() != nullptr) {
      if (PyErr_ExceptionMatches(PyExc_TypeError) == 0) throw nb::python_error();
      PyErr_Clear();
      throw_type_error(fmt::format("plan: the cost of item {} must be a number, not {}.",
                                   costs.count(), Py_TYPE(value.ptr())->tp_name));
    }
    costs.append(1, cost);
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }
  return costs;
}

Costs read_costs(const nb::bytes& path, std::optional<std::string> column,
                 std::optional<std::string> decimal, std::optional<std::string> separator) {
  const std::string name = path.c_str();
  const sched::CostFormat format{std::move(column), std::move(decimal), std::move(separator)};
  try {
    return value_without_gil([&] {
      return sched::parse_costs(name, os::read_text(name, sched::most_file_bytes), format).costs;
    });
  } catch (const std::invalid_argument& error) {
    PyErr_SetObject(PyExc_ValueError, to_text(error.what()).ptr());  // It quotes the file's bytes.
    throw nb::python_error();
  }
}

void make_plan(Schedule* self, const Costs& costs, nb::handle workers, nb::handle factor,
               Triple overhead, double item_bytes, const std::optional<std::string>& policy,
               nb::handle chunksize) {
  const sched::Chunking chunking = sched::chunking_of(
      policy,
      chunksize.is_none() ? std::nullopt : std::optional(to_int64("plan", "chunksize", chunksize)));
  const auto [per_chunk, per_item, per_byte] = overhead;
  sched::Workload workload{.workers = to_int64("plan", "workers", workers),
                           .costs = costs,
                           .overhead = {per_chunk, per_item, per_byte},
                           .item_bytes = item_bytes,
                           .factor = to_int64("plan", "factor", factor)};
  new (self) Schedule(value_without_gil([&] {
    return sched::plan(std::make_shared<const sched::Model>(std::move(workload)), chunking);
  }));
}

nb::dict figures(const Schedule& schedule) {
  const sched::Model& model = *schedule.model;
  nb::dict named;
  named["workers"] = model.workers();
  named["items"] = model.costs().count();
  named["policy"] = schedule.policy_name();
  named["is_measured"] = schedule.is_measured;
  named["chunksize"] = schedule.chunksize;
  named["chunk_count"] = schedule.totals.chunk_count;
  named["last_chunk"] = schedule.totals.last_chunk;
  named["makespan"] = schedule.totals.makespan;
  named["ade"] = schedule.ade;
  named["rde"] = schedule.rde();
  named["pe"] = schedule.pe;
  named["cv"] = model.variation();
  named["spread"] = model.spread();
  const sched::Measures& measures = schedule.measures;
  named["is_running"] = measures.is_running;
  named["bytes_sent"] = measures.bytes_sent;
  named["bytes_received"] = measures.bytes_received;
  named["pickling"] = measures.pickling;
  return named;
}

nb::list busy_shares(const Schedule& schedule) {
  nb::list shares;
  for (std::size_t each = 0; each < schedule.lanes.size(); ++each)
    shares.append(schedule.busy_share(each));
  return shares;
}

nb::list cpu_seconds(const Schedule& schedule) {
  nb::list seconds;
  for (const sched::CpuUse& each : schedule.measures.cpu) seconds.append(each.used);
  return seconds;
}

nb::list nodes_of_workers(const Schedule& schedule) {
  nb::list names;
  for (const sched::Node& node : schedule.measures.nodes) {
    const nb::object name = to_text(node.name);
    for (std::size_t worker = 0; worker < node.workers; ++worker) names.append(name);
  }
  return names;
}

nb::list slowest(const Schedule& schedule, std::size_t count) {
  nb::list items;
  for (const auto [index, cost] : schedule.model->costs().slowest(count))
    items.append(nb::make_tuple(index, cost));
  return items;
}

nb::tuple to_pair(const plot::Picture& picture) {
  return nb::make_tuple(picture.svg, picture.text);
}

void save_picture(const nb::bytes& path, std::string_view content, bool is_svg) {
  const std::string name = path.c_str();
  without_gil(
      [&] { os::OutputFile(name, is_svg ? plot::svg_kind : plot::text_kind).replace(content); });
}

Triple calibrate(nb::handle workers, int cpus, double item_bytes, nb::handle time) {
  const auto [per_chunk, per_item, per_byte] = sched::calibrate(
      to_int64("measure", "workers", workers), cpus, item_bytes, [&](const sched::Trial& trial) {
        return nb::cast<double>(time(trial.workers, trial.items, trial.chunksize, trial.bytes));
      });
  return {per_chunk, per_item, per_byte};
}

}  // namespace

void bind_plan(nb::module_& module) {
  using Self = const Schedule&;
  const auto any = nb::arg().none();
  const auto plain = nb::arg();
  nb::class_<Costs>(module, "Costs")
      .def_static("equal", equal_costs)
      .def_static("listed", listed_costs)
      .def_static("read", read_costs, plain, any, any, any)
      .def_prop_ro("count", &Costs::count);
  nb::class_<Schedule>(module, "Schedule")
      .def("__init__", make_plan, plain, any, any, plain, plain, any, any)
      .def("figures", figures)
      .def("busy", busy_shares)
      .def("cpu", cpu_seconds)
      .def("nodes", nodes_of_workers)
      .def("resources", plot::resources)
      .def("advice", plot::advice)
      .def("slowest", slowest)
      .def("recommended_size",
           [](Self self) {
             return value_without_gil([&] { return self.model->recommended_size(); });
           })
      .def("compare",
           [](Self self) { return value_without_gil([&] { return sched::compare(self); }); })
      .def("report",
           [](Self self) {
             return value_without_gil([&] { return plot::report(sched::compare(self)); });
           })
      .def("curves", [](Self self) { return to_pair(plot::curves(*self.model)); });
  nb::class_<sched::RunLog>(module, "RunLog").def("schedule", [](const sched::RunLog& log) {
    return value_without_gil([&] { return sched::measured(log); });
  });
  module.def("timeline",
             [](const std::vector<Schedule>& all) { return to_pair(plot::timeline(all)); });
  module.def("save_picture", save_picture);
  module.def("calibrate", calibrate);
}

}  // namespace shoal::python
