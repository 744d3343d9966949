// The two ends of `shoal pool`.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings/comm/dispatch.h"
#include "bindings/pool/engine.h"
#include "mpi/session.h"
#include "pool/remote/agent.h"
#include "pool/remote/head.h"

namespace shoal::python {
namespace {

// Each node's leading rank, its name and its CPUs.
using Leaders = std::vector<std::tuple<int, std::string, std::uint64_t>>;

comm::AddressMap addresses_of(const Group& world, const Leaders& leaders) {
  std::vector<int> ranks;
  for (const auto& [rank, name, cpus] : leaders) ranks.push_back(rank);
  return inside(world).addresses_of(ranks).value_or(comm::AddressMap{});
}

// A forked child lacks its thread.
template <class End>
struct OwnEnd {
  explicit OwnEnd(std::unique_ptr<End> made) : end(std::move(made)) {}
  OwnEnd(const OwnEnd&) = delete;
  OwnEnd& operator=(const OwnEnd&) = delete;
  ~OwnEnd() {
    if (generation != os::fork_generation()) std::ignore = end.release();
  }

  std::unique_ptr<End> end;
  std::uint32_t generation = os::fork_generation();
};
using PythonHead = OwnEnd<pool::Head>;
using PythonAgent = OwnEnd<pool::Agent>;

void make_head(PythonHead* self, const Group& world, const Leaders& leaders, double timeout) {
  std::vector<pool::Peer> peers;
  for (const auto& [rank, name, cpus] : leaders) peers.push_back({.name = name, .cpus = cpus});
  new (self) PythonHead(std::make_unique<pool::Head>(addresses_of(world, leaders), std::move(peers),
                                                     os::Seconds(timeout)));
}

void make_agent(PythonAgent* self, const Group& world, const Leaders& leaders, std::size_t own,
                double timeout) {
  new (self) PythonAgent(std::make_unique<pool::Agent>(
      addresses_of(world, leaders), own, std::get<1>(leaders.at(own)), os::Seconds(timeout)));
}

PythonEngine make_spread_engine(const PythonHead& head, const std::vector<std::uint64_t>& workers,
                                nb::handle threads, std::optional<double> task_timeout,
                                nb::handle retries, std::uint64_t tasks_per_worker) {
  const PoolOptions options =
      to_pool_options(nb::int_(workers.front()), threads, task_timeout, retries);
  return {pool::Engine::create(options, tasks_per_worker, {.nodes = head.end->nodes_of(workers)})};
}

void spread(const PythonHead& head, const PythonEngine& engine,
            const std::vector<std::uint64_t>& workers, const nb::tuple& greeting,
            nb::handle dumps) {
  pool::MessageWriter writer = engine.engine->writer();
  write_greeting(greeting, dumps, writer);
  without_gil([&] { head.end->spread(engine.engine, workers, writer); });
}

void end_network(const Group& world, bool is_orderly) {
  const auto addresses = inside(world).addresses_of({});
  if (addresses && !is_orderly) addresses->router->note_failure();
  without_gil([&] { mpi::end_early(is_orderly); });
}

}  // namespace

void bind_pool_nodes(nb::module_& module) {
  const auto any = nb::arg().none();
  const auto plain = nb::arg();
  nb::class_<PythonHead>(module, "PoolHead")
      .def("__init__", make_head)
      .def(
          "divide",
          [](const PythonHead& head, std::optional<std::uint64_t> workers) {
            return value_without_gil([&] { return head.end->divide(workers); });
          },
          any)
      .def("make_engine", make_spread_engine, plain, any, any, any, plain)
      .def("spread", spread)
      .def("leave", [](const PythonHead& head) {
        return value_without_gil([&] { return head.end->leave(); });
      });
  nb::class_<PythonAgent>(module, "PoolAgent")
      .def("__init__", make_agent)
      .def("next_engine",
           [](const PythonAgent& agent) {
             auto engine = value_without_gil([&] { return agent.end->next_engine(); });
             return engine ? std::optional(PythonEngine{std::move(engine)}) : std::nullopt;
           })
      .def("ending",
           [](const PythonAgent& agent) { return static_cast<int>(agent.end->ending()); });
  module.def("end_network", end_network);
}

}  // namespace shoal::python
