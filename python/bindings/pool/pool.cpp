#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <new>
#include <utility>

#include "bindings/arguments.h"
#include "bindings/array.h"
#include "bindings/pool/engine.h"
#include "bindings/pool/job.h"
#include "bindings/pool/pickled.h"
#include "env/threads.h"
#include "pool/parent/engine.h"
#include "sched/chunks.h"

namespace shoal::python {

PoolOptions to_pool_options(nb::handle processes, nb::handle threads,
                            std::optional<double> task_timeout, nb::handle retries) {
  PoolOptions options{.retries = to_int("Pool", "retries", retries)};
  if (!processes.is_none()) options.processes = to_int("Pool", "processes", processes);
  if (!threads.is_none()) options.threads = to_int("Pool", "threads", threads);
  if (task_timeout) options.task_timeout = os::Seconds(*task_timeout);
  return options;
}

void write_greeting(const nb::tuple& values, nb::handle dumps, pool::MessageWriter& writer) {
  for (const nb::handle value : values) {
    pickle(value, dumps, writer, Sender::parent);
    writer.finish_message();
  }
}

namespace {

void make_engine(PythonEngine* self, nb::handle processes, nb::handle threads,
                 std::optional<double> task_timeout, nb::handle retries,
                 std::uint64_t tasks_per_worker) {
  const PoolOptions options = to_pool_options(processes, threads, task_timeout, retries);
  new (self) PythonEngine{pool::Engine::create(options, tasks_per_worker)};
}

int count_workers(nb::handle processes, nb::handle threads, std::optional<double> task_timeout,
                  nb::handle retries) {
  return pool::Engine::count_workers(to_pool_options(processes, threads, task_timeout, retries));
}

void greet(const PythonEngine& self, const nb::tuple& values, nb::handle dumps) {
  pool::MessageWriter writer = self.engine->writer();
  write_greeting(values, dumps, writer);
  self.engine->dispatcher().greet(writer);
}

PythonJob* open_job(const PythonEngine& self, nb::handle function, nb::handle dumps,
                    std::string name, pool::JobOptions options, const Tether* tether) {
  if (tether != nullptr) options.stays_here = tether->is_tied;
  pool::Dispatcher& dispatcher = self.engine->dispatcher();
  pool::MessageWriter writer = self.engine->writer();
  const double start = options.is_map ? os::now() : 0;
  if (!function.is_none()) {
    pickle(function, dumps, writer, Sender::parent);
    writer.finish_message();
  }
  auto job = dispatcher.open(options, std::move(name), writer);
  if (job) count_pickling(*job, start);
  return job ? new PythonJob(self.engine, std::move(job)) : nullptr;
}

StoredBuffer store(const PythonEngine& self, nb::handle view) {
  const std::span<const std::byte> bytes = bytes_in(view);
  return {value_without_gil([&] {
    return std::make_shared<const pool::SharedBlob>(self.engine->writer().store(), bytes);
  })};
}

void make_job_options(pool::JobOptions* self, bool is_map, std::uint64_t chunk, bool is_prompt,
                      bool is_ordered, bool fails_fast, std::optional<std::uint64_t> bound) {
  new (self) pool::JobOptions{.chunk = chunk,
                              .is_map = is_map,
                              .is_prompt = is_prompt,
                              .is_ordered = is_ordered,
                              .fails_fast = fails_fast,
                              .is_bounded = bound.has_value(),
                              .bound = bound.value_or(0)};
}

void bind_engine(nb::module_& module) {
  using Self = const PythonEngine&;
  const auto any = nb::arg().none();
  const nb::class_<StoredBuffer> stored_buffer(module, "StoredBuffer");
  nb::class_<Tether>(module, "Tether").def(nb::init<>()).def("tie", [](const Tether& tether) {
    tether.is_tied->store(true, std::memory_order_relaxed);  // Submitting the item publishes it.
  });
  nb::class_<pool::JobOptions>(module, "JobOptions")
      .def("__init__", make_job_options, nb::arg("is_map"), nb::arg("chunk"), nb::arg("is_prompt"),
           nb::arg("is_ordered"), nb::arg("fails_fast"), nb::arg("bound").none());
  nb::class_<PythonEngine>(module, "PoolEngine")
      .def("__init__", make_engine, any, any, any, any, nb::arg())
      .def_prop_ro("workers", [](Self self) { return self.engine->workers(); })
      .def_prop_ro(
          "all_workers",
          [](Self self) { return sched::count_workers(self.engine->dispatcher().nodes()); })
      .def("pid_of", [](Self self, int worker) { return self.engine->pid_of(worker); })
      .def("inherited", [](Self self) { return self.engine->inherited(); })
      .def("greet", greet)
      .def("close_parents_end", [](Self self) { self.engine->close_parents_end(); })
      .def("supervise", [](Self self, int fork_server) { self.engine->supervise(fork_server); })
      .def("open", open_job, any, any, nb::arg(), nb::arg(), any)
      .def("store", store)
      .def("last_map", [](Self self) { return self.engine->dispatcher().last_map(); })
      .def("leave_lane", [](Self self, int lane) { self.engine->dispatcher().leave(lane); })
      .def("next_stream",
           [](Self self, int lane) {
             return value_without_gil([&] { return self.engine->dispatcher().next_stream(lane); });
           })
      .def("jobs_with_news",
           [](Self self) {
             return value_without_gil([&] { return self.engine->dispatcher().jobs_with_news(); });
           })
      .def("has_stopped", [](Self self) { return self.engine->dispatcher().has_stopped(); })
      .def("cancel_streams", [](Self self) { self.engine->dispatcher().cancel_streams(); })
      .def("close", [](Self self) { self.engine->dispatcher().close(); })
      .def("terminate", [](Self self, bool interrupted) { self.engine->terminate(interrupted); })
      .def("join", [](Self self) { without_gil([&] { self.engine->join(); }); });
}

nb::object bytes_of(const std::shared_ptr<os::SharedMemory>& region) {
  return region ? to_byte_array({region, region->data()}, region->size()) : nb::none();
}

}  // namespace

void bind_pool(nb::module_& module) {
  bind_pool_job(module);
  bind_pool_stream(module);
  bind_engine(module);
  bind_pool_nodes(module);
  module.attr("large_bytes") = pool::large_bytes;
  const auto any = nb::arg().none();
  module.def("count_workers", count_workers, any, any, any, any);
  module.def("default_workers", env::own_cpus);
  module.def("stdlib_chunk", [](std::uint64_t items, std::uint64_t workers) {
    return sched::stdlib_chunk(items, workers);
  });
  module.def("prepare_to_fork", env::prepare_to_fork);
  module.def("shared_bytes",
             [](std::size_t size) { return bytes_of(os::SharedMemory::create(size)); });
  module.def("shared_bytes_at", [](std::uintptr_t address) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return bytes_of(os::SharedMemory::for_workers(reinterpret_cast<const void*>(address)));
  });
}

}  // namespace shoal::python
