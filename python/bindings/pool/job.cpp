#include "bindings/pool/job.h"

#include <array>
#include <new>
#include <optional>
#include <utility>

#include "bindings/pool/calling.h"
#include "bindings/pool/decoder.h"
#include "bindings/pool/encoder.h"
#include "bindings/pool/pickled.h"

namespace shoal::python {
namespace {

using pool::Outcome;

// Runs `body`, and returns the Python exception for what it throws, unless that is an interruption.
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

// `write` writes the item's message.
template <class Write>
void write_or_report(pool::MessageWriter& writer, std::uint64_t index, nb::handle unsent,
                     Write write) {
  const nb::object error = exception_of([&] {
    write();
    writer.finish_message();
  });
  if (!error.is_valid()) return;
  call_python(unsent, nb::int_(index), error);
  writer.restart_message();
  writer.finish_message();
}

const char* name_of(Outcome outcome) {
  constexpr std::array names{"value",   "error",   "dropped",   "start_failure", "timing",
                             "unmoved", "crashed", "timed_out", "cancelled",     "stopped"};
  return names.at(static_cast<std::size_t>(outcome));
}

// Stands in the list where there is no value, not yet or no longer.
PyObject* gap() {
  static PyObject* const object = PyList_New(0);
  return object;
}

}  // namespace

struct PythonJob::Sending {
  Encoder encoder;
  pool::MessageWriter items;
  std::optional<pool::PatientFeed> patient;
  std::uint64_t fed = 0;
  // With a patient feed, the ticks that the first item of each batch took to read and to write.
  std::uint64_t read_ticks = 0;
  std::uint64_t write_ticks = 0;
};

struct PythonJob::Receiving {
  pool::Results results;
  Decoder decoder;
};

PythonJob::PythonJob(std::shared_ptr<pool::Engine> engine, std::shared_ptr<pool::Job> job)
    : engine_(std::move(engine)), job_(std::move(job)) {
  job_->is_tentative.store(true, std::memory_order_relaxed);
}

PythonJob::~PythonJob() {
  // The fork may have caught the supervisor in the middle of a change.
  if (engine_->is_inherited()) {
    std::ignore = new (std::nothrow) auto(std::move(job_));
    std::ignore = sending_.release();
  } else if (!is_fed_) {
    dispatcher().cancel(*job_);  // It would keep the pool from ending.
  }
}

void PythonJob::send_only_item(nb::handle item, nb::handle dumps, nb::handle unsent) {
  if (pool::is_over(*job_)) return;
  pool::MessageWriter writer = engine_->writer();
  write_or_report(writer, 0, unsent, [&] { pickle(item, dumps, writer, Sender::parent); });
  dispatcher().submit(*job_, writer, true);
  is_fed_ = true;
}

void PythonJob::prepare_to_feed(nb::handle pickler, bool may_block, bool are_settled,
                                std::uint64_t span) {
  const Repeats::Options repeats{.are_items_settled = are_settled, .span = span};
  // NOLINTNEXTLINE(modernize-make-unique): that would move the writer.
  sending_.reset(new Sending{Encoder(pickler, Sender::parent, repeats), engine_->writer(), {}});
  if (may_block) sending_->patient.emplace(job_, sending_->items.store());
}

pool::Feeding PythonJob::feed(nb::handle iterator, nb::handle unsent, double seconds) {
  if (!sending_) return pool::Feeding::done;
  const double start = os::now();
  auto state = feed_batch(iterator, unsent);
  while (state == pool::Feeding::going && os::now() < start + seconds) {
    state = feed_batch(iterator, unsent);
  }
  count_feeding(start);
  is_fed_ = state == pool::Feeding::done;
  if (is_fed_) sending_.reset();
  return state;
}

void PythonJob::count_feeding(double start) {
  const auto read = static_cast<double>(std::exchange(sending_->read_ticks, 0));
  const auto written = static_cast<double>(std::exchange(sending_->write_ticks, 0));
  const double reading = (os::now() - start) * read / std::max(read + written, 1.0);
  job_->job_log.traffic()->reading.fetch_add(reading, std::memory_order_relaxed);
  count_pickling(*job_, start + reading);
}

// The compiler stops inlining in a unit of this size, which costs an integer a tenth of its time.
[[gnu::flatten]] pool::Feeding PythonJob::feed_batch(nb::handle iterator, nb::handle unsent) {
  Sending& sending = *sending_;
  nb::object item;
  bool has_raised = false;
  // An iterator's error takes the place of one last item.
  const auto fetch = [&] {
    if (has_raised) return false;
    item.reset();
    const nb::object error = exception_of([&] { item = next_of(iterator); });
    has_raised = error.is_valid();
    if (has_raised) call_python(unsent, nb::int_(sending.fed), error);
    return has_raised || item.is_valid();
  };
  bool took_time = false;
  const auto write = [&](pool::MessageWriter& writer) {
    write_or_report(writer, sending.fed++, unsent,
                    [&] { took_time = item.is_valid() && sending.encoder.encode(item, writer); });
    return has_raised;
  };
  if (sending.patient) {
    const std::uint64_t first = sending.fed;
    const auto timed = [&](std::uint64_t& ticks, auto step) {
      if (sending.fed != first) return step();
      const std::uint64_t before = os::ticks();
      const bool answer = step();
      ticks += std::max(os::ticks(), before) - before;
      return answer;
    };
    return sending.patient->feed(
        dispatcher(), [&] { return timed(sending.read_ticks, fetch); },
        [&](pool::MessageWriter& writer) {
          return timed(sending.write_ticks, [&] { return write(writer); });
        });
  }
  const std::uint64_t start = os::ticks();
  const auto patience =
      static_cast<std::uint64_t>(pool::longest_batch_seconds * 1e6) * os::ticks_per_microsecond();
  return pool::feed(dispatcher(), *job_, sending.items, [&](pool::MessageWriter& writer) {
    if (!fetch()) return pool::Read::nothing;
    if (write(writer)) return pool::Read::last_item;
    return took_time && os::ticks() - start > patience ? pool::Read::slow_item : pool::Read::item;
  });
}

void PythonJob::wait(double timeout) const {
  // Another thread is collecting them, or an interruption has left them.
  if (receiving_ && !receiving_->results.empty()) {
    constexpr os::Seconds moment{200e-6};
    if (collector_ != std::thread::id()) without_gil([&] { os::sleep_for(moment); });
    return;
  }
  if (pool::is_over(*job_) && !is_inherited()) return;
  const std::uint32_t takes = job_->takes.load(std::memory_order_relaxed);
  without_gil([&] { dispatcher().wait(*job_, os::Seconds(timeout), takes); });
}

[[gnu::flatten]] bool PythonJob::collect(nb::handle values, nb::handle fail) {
  if (collector_ == std::this_thread::get_id()) {
    throw Error("a signal handler cannot wait for the results whose reading it has interrupted.");
  }
  if (collector_ != std::thread::id()) return false;
  if (are_last_ && !receiving_) return true;
  if (!receiving_) receiving_ = std::make_unique<Receiving>();
  pool::Results& results = receiving_->results;
  if (results.empty() && !are_last_) are_last_ = dispatcher().take(*job_, results);
  collector_ = std::this_thread::get_id();
  const double start = job_->options.is_map ? os::now() : 0;
  try {
    results.pop_all([&](const pool::Result& result) {
      nb::object value = value_of(result, fail);
      if (result.index == pool::whole_job) return;
      store(values, job_->options.is_ordered ? result.index : collected_, std::move(value));
      ++collected_;
    });
  } catch (...) {
    collector_ = {};
    throw;
  }
  collector_ = {};
  count_pickling(*job_, start);
  if (are_last_) receiving_.reset();
  return are_last_;
}

inline nb::object PythonJob::value_of(const pool::Result& result, nb::handle fail) {
  const std::string_view body = result.message.body;
  nb::object content;
  nb::object error;
  if (result.outcome >= Outcome::unmoved) {
    content = to_text(body);
  } else if (body.empty()) {
    content = nb::none();
  } else {
    error = exception_of([&] { content = receiving_->decoder.decode(result.message); });
  }
  if (result.outcome == Outcome::value && !error.is_valid()) return content;
  const nb::object none = nb::none();
  return call_python(fail,
                     result.index == pool::whole_job ? none : nb::object(nb::int_(result.index)),
                     nb::str(error.is_valid() ? "unreadable" : name_of(result.outcome)),
                     error.is_valid() ? error : content);
}

inline void PythonJob::store(nb::handle values, std::uint64_t place, nb::object value) const {
  PyObject* list = values.ptr();
  const auto at = static_cast<Py_ssize_t>(place - first_place_);
  while (PyList_GET_SIZE(list) < at) check_status(PyList_Append(list, gap()));
  if (PyList_GET_SIZE(list) == at) return check_status(PyList_Append(list, value.ptr()));
  PyList_SetItem(list, at, value.release().ptr());
}

bool PythonJob::has_next(nb::handle values) const {
  const auto at = static_cast<Py_ssize_t>(used_ - first_place_);
  return at < PyList_GET_SIZE(values.ptr()) && PyList_GET_ITEM(values.ptr(), at) != gap();
}

nb::object PythonJob::take_next(nb::handle values) {
  constexpr Py_ssize_t fewest_to_remove = 1024;
  dispatcher().mark_used(*job_, used_ + 1);
  PyObject* list = values.ptr();
  const auto at = static_cast<Py_ssize_t>(used_++ - first_place_);
  nb::object value = nb::steal(PyList_GET_ITEM(list, at));
  PyList_SET_ITEM(list, at, Py_NewRef(gap()));
  if (at >= fewest_to_remove && 2 * at >= PyList_GET_SIZE(list)) {
    check_status(PyList_SetSlice(list, 0, at, nullptr));
    first_place_ += static_cast<std::uint64_t>(at);
  }
  return value;
}

void bind_pool_job(nb::module_& module) {
  using Self = const PythonJob&;
  nb::enum_<pool::Feeding>(module, "Feeding")
      .value("GOING", pool::Feeding::going)
      .value("BLOCKED", pool::Feeding::blocked)
      .value("DONE", pool::Feeding::done);
  nb::class_<PythonJob>(module, "PoolJob")
      .def_prop_ro("id", [](Self self) { return self.job()->id; })
      .def_prop_ro("collected", &PythonJob::collected)
      .def_prop_ro("is_over", [](Self self) { return pool::is_over(*self.job()); })
      .def("has_room", &PythonJob::has_room)
      .def("send_only_item", &PythonJob::send_only_item)
      .def("prepare_to_feed", &PythonJob::prepare_to_feed)
      .def("feed", &PythonJob::feed)
      .def("wait_for_room",
           [](Self self) { without_gil([&] { self.dispatcher().wait_for_room(*self.job()); }); })
      .def("ask_for_room", [](Self self) { self.dispatcher().ask_for_room(self.job()); })
      .def("enlist", [](Self self, int lane) { self.dispatcher().enlist(self.job(), lane); })
      .def("confirm",
           [](Self self) { self.job()->is_tentative.store(false, std::memory_order_relaxed); })
      .def("wait", &PythonJob::wait)
      .def("collect", &PythonJob::collect)
      .def("has_next", &PythonJob::has_next)
      .def("watch", [](Self self) { self.dispatcher().watch(*self.job()); })
      .def("cancel", [](Self self) { self.dispatcher().cancel(*self.job()); })
      .def("withdraw", [](Self self) { return self.dispatcher().withdraw(*self.job()); })
      .def("has_started", [](Self self) { return self.dispatcher().has_started(*self.job()); });
}

}  // namespace shoal::python
