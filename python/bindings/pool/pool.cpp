#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <new>
#include <utility>

#include "bindings/arguments.h"
#include "bindings/array.h"
#include "bindings/pool/codec.h"
#include "env/threads.h"
#include "pool/parent/engine.h"
#include "pool/parent/feed.h"
#include "sched/chunks.h"

namespace shoal::python {
namespace {

using pool::Outcome;
using pool::Read;

struct PythonEngine {
  std::shared_ptr<pool::Engine> engine;
};

// Whether it may come from a signal handler that means to end the program.
bool is_interruption(const nb::python_error& error) {
  if (error.matches(PyExc_Exception)) return false;
  const nb::object threading = nb::module_::import_("threading");
  return threading.attr("current_thread")().is(threading.attr("main_thread")());
}

// Runs `body`, and returns the Python exception for whatever else it throws.
template <class Body>
nb::object exception_of(Body body) {
  try {
    body();
    return {};
  } catch (nb::python_error& error) {
    if (is_interruption(error)) throw;
    return nb::borrow(error.value());
  } catch (const MemoryError& error) {
    return nb::module_::import_("shoal._errors").attr("MemoryError")(error.what());
  }
}

const char* name_of(Outcome outcome) {
  constexpr std::array names{"value",   "error",   "dropped",   "start_failure", "timing",
                             "unmoved", "crashed", "timed_out", "cancelled",     "stopped"};
  return names.at(static_cast<std::size_t>(outcome));
}

// One thread at a time may feed a job, and one may collect from it.
class PythonJob {
 public:
  PythonJob(std::shared_ptr<pool::Engine> engine, std::shared_ptr<pool::Job> job)
      : engine_(std::move(engine)), job_(std::move(job)), items_(engine_->writer()) {}
  PythonJob(const PythonJob&) = delete;
  PythonJob& operator=(const PythonJob&) = delete;
  ~PythonJob() {
    // The fork may have caught the supervisor in the middle of a change.
    if (engine_->is_inherited()) {
      std::ignore = new (std::nothrow) auto(std::move(job_));
    } else if (!is_fed_) {
      dispatcher().cancel(*job_);  // It would keep the pool from ending.
    }
  }

  [[nodiscard]] pool::Dispatcher& dispatcher() const { return engine_->dispatcher(); }
  [[nodiscard]] pool::Job& job() const { return *job_; }
  [[nodiscard]] std::uint64_t collected() const { return collected_; }

  // An item that cannot be read or sent goes as an empty message, and its error into `unsent`.
  pool::Feeding feed(nb::handle iterator, Read each, nb::handle dumps, const nb::dict& unsent) {
    const auto state = pool::feed(dispatcher(), *job_, items_, [&](pool::MessageWriter& writer) {
      Read read = Read::last_item;  // Should the iterator raise.
      const nb::object error = exception_of([&] {
        const nb::object item = next_of(iterator);
        read = item.is_valid() ? each : Read::nothing;
        if (read == Read::nothing) return;
        const bool was_pickled = encode(item, dumps, writer, Sender::parent);
        writer.finish_message();
        if (was_pickled && read == Read::item) read = Read::slow_item;
      });
      if (error.is_valid()) {
        unsent[nb::int_(fed_)] = error;
        writer.restart_message();
        writer.finish_message();
      }
      ++fed_;
      return read;
    });
    is_fed_ = state == pool::Feeding::done;
    return state;
  }

  void wait(double timeout) const {
    if (!results_.empty()) return;  // An interruption has left them.
    without_gil([&] { dispatcher().wait(*job_, os::Seconds(timeout)); });
  }

  // Puts each value into `values`, a list or a dict, at its index or in order of arrival. Other
  // results go to `fail`. Returns whether all have come.
  bool collect(nb::handle values, bool by_index, nb::handle fail) {
    if (results_.empty() && !are_last_) are_last_ = dispatcher().take(*job_, results_);
    results_.pop_all([&](const pool::Result& result) {
      accept(result, by_index ? result.index : collected_, values, fail);
      if (result.index != pool::whole_job) ++collected_;
    });
    return are_last_;
  }

 private:
  static nb::object next_of(nb::handle iterator) {
    PyObject* item = nullptr;
    parking_at_exit([&] { item = PyIter_Next(iterator.ptr()); });
    if (item == nullptr && PyErr_Occurred() != nullptr) throw nb::python_error();
    return nb::steal(item);
  }

  static void store(nb::handle values, std::uint64_t place, nb::object value) {
    if (!PyList_CheckExact(values.ptr())) {
      values[nb::int_(place)] = value;
      return;
    }
    auto list = nb::borrow<nb::list>(values);
    while (list.size() < place) list.append(nb::none());
    if (list.size() == place) return list.append(value);
    PyList_SetItem(list.ptr(), static_cast<Py_ssize_t>(place), value.release().ptr());
  }

  static void accept(const pool::Result& result, std::uint64_t place, nb::handle values,
                     nb::handle fail) {
    const std::string_view body = result.message.body;
    nb::object content = nb::none();
    nb::object error;
    if (result.outcome >= Outcome::unmoved) {
      content = to_text(body);
    } else if (!body.empty()) {
      error = exception_of([&] { content = decode(result.message); });
    }
    if (result.outcome == Outcome::value && !error.is_valid()) {
      return store(values, place, std::move(content));
    }
    const nb::object none = nb::none();
    call_python(fail, result.index == pool::whole_job ? none : nb::object(nb::int_(result.index)),
                nb::int_(place), nb::str(error.is_valid() ? "unreadable" : name_of(result.outcome)),
                error.is_valid() ? error : content);
  }

  std::shared_ptr<pool::Engine> engine_;
  std::shared_ptr<pool::Job> job_;
  pool::MessageWriter items_;
  std::uint64_t fed_ = 0;
  bool is_fed_ = false;
  pool::Results results_;
  bool are_last_ = false;
  std::uint64_t collected_ = 0;
};

void make_engine(PythonEngine* self, nb::handle processes, nb::handle threads,
                 std::optional<double> task_timeout, nb::handle retries,
                 std::uint64_t tasks_per_worker) {
  PoolOptions options{.retries = to_int("Pool", "retries", retries)};
  if (!processes.is_none()) options.processes = to_int("Pool", "processes", processes);
  if (!threads.is_none()) options.threads = to_int("Pool", "threads", threads);
  if (task_timeout) options.task_timeout = os::Seconds(*task_timeout);
  new (self) PythonEngine{pool::Engine::create(options, tasks_per_worker)};
}

void greet(const PythonEngine& self, const nb::tuple& values, nb::handle dumps) {
  pool::MessageWriter writer = self.engine->writer();
  for (const nb::handle value : values) {
    encode(value, dumps, writer, Sender::parent);
    writer.finish_message();
  }
  self.engine->dispatcher().greet(writer);
}

PythonJob* open_job(const PythonEngine& self, nb::handle function, nb::handle dumps,
                    std::string name, bool is_map, std::uint64_t chunk, bool is_prompt,
                    std::optional<std::uint64_t> bound) {
  pool::Dispatcher& dispatcher = self.engine->dispatcher();
  pool::MessageWriter writer = self.engine->writer();
  if (!function.is_none()) {
    encode(function, dumps, writer, Sender::parent);
    writer.finish_message();
  }
  auto job = dispatcher.open({.chunk = chunk,
                              .is_map = is_map,
                              .is_prompt = is_prompt,
                              .is_bounded = bound.has_value(),
                              .bound = bound.value_or(0)},
                             std::move(name), writer);
  return job ? new PythonJob(self.engine, std::move(job)) : nullptr;
}

void bind_job(nb::module_& module) {
  using Self = const PythonJob&;
  nb::enum_<Read>(module, "Read")
      .value("ITEM", Read::item)
      .value("SLOW_ITEM", Read::slow_item)
      .value("LAST_ITEM", Read::last_item);
  nb::enum_<pool::Feeding>(module, "Feeding")
      .value("GOING", pool::Feeding::going)
      .value("BLOCKED", pool::Feeding::blocked)
      .value("DONE", pool::Feeding::done);
  nb::class_<PythonJob>(module, "PoolJob")
      .def_prop_ro("id", [](Self self) { return self.job().id; })
      .def_prop_ro("collected", &PythonJob::collected)
      .def("feed", &PythonJob::feed)
      .def("collect", &PythonJob::collect)
      .def("wait_for_room",
           [](Self self) { without_gil([&] { self.dispatcher().wait_for_room(self.job()); }); })
      .def("wait", &PythonJob::wait)
      .def("mark_used",
           [](Self self, std::uint64_t items) { self.dispatcher().mark_used(self.job(), items); })
      .def("watch", [](Self self) { self.dispatcher().watch(self.job()); })
      .def("abandon",
           [](Self self, bool lift_bound) { self.dispatcher().abandon(self.job(), lift_bound); })
      .def("cancel", [](Self self) { self.dispatcher().cancel(self.job()); })
      .def("withdraw", [](Self self) { return self.dispatcher().withdraw(self.job()); })
      .def("has_started", [](Self self) { return self.dispatcher().has_started(self.job()); });
}

void bind_engine(nb::module_& module) {
  using Self = const PythonEngine&;
  const auto any = nb::arg().none();
  nb::class_<PythonEngine>(module, "PoolEngine")
      .def("__init__", make_engine, any, any, any, any, nb::arg())
      .def_prop_ro("workers", [](Self self) { return self.engine->workers(); })
      .def("inherited", [](Self self) { return self.engine->inherited(); })
      .def("greet", greet)
      .def("close_parents_end", [](Self self) { self.engine->close_parents_end(); })
      .def("supervise", [](Self self, int fork_server) { self.engine->supervise(fork_server); })
      .def("open", open_job, any, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), any)
      .def("last_map", [](Self self) { return self.engine->dispatcher().last_map(); })
      .def("finished_jobs",
           [](Self self) {
             return value_without_gil([&] { return self.engine->dispatcher().finished_jobs(); });
           })
      .def("close", [](Self self) { self.engine->dispatcher().close(); })
      .def("terminate", [](Self self) { self.engine->terminate(); })
      .def("join", [](Self self) { without_gil([&] { self.engine->join(); }); });
}

nb::object bytes_of(const std::shared_ptr<os::SharedMemory>& region) {
  return region ? to_byte_array({region, region->data()}, region->size()) : nb::none();
}

}  // namespace

void bind_pool(nb::module_& module) {
  bind_job(module);
  bind_engine(module);
  module.attr("large_bytes") = pool::large_bytes;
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
