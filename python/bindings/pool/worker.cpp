#include "pool/worker/worker.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <optional>

#include "bindings/pool/calling.h"
#include "bindings/pool/decoder.h"
#include "bindings/pool/encoder.h"
#include "bindings/pool/pickled.h"

namespace shoal::python {
namespace {

using pool::Outcome;

// The parts of a worker that are written in Python.
struct Helpers {
  nb::object pickler;
  nb::object pack_error;  // Of an exception, and of the result if that could not be sent.
  nb::list watched;       // As in shoal._pool.values.tensor_writes.
  nb::object check_watched;
};

// As in shoal._pool.calls.
enum class ArgumentStyle : std::uint8_t { one, star, call };

class PythonFunction : public pool::Function {
 public:
  PythonFunction(const pool::Message& message, const Helpers& helpers, pool::Worker& worker)
      : helpers_(helpers), items_(&worker), results_(helpers.pickler, Sender::worker) {
    if (message.body.empty()) return;
    try {
      const auto parts = nb::borrow<nb::tuple>(unpickle(message));
      function_ = parts[0];
      style_ = static_cast<ArgumentStyle>(nb::cast<std::uint8_t>(parts[1]));
      seed_ = parts[2];
      reports_all_ = nb::cast<bool>(parts[3]);
      span_ = nb::cast<std::uint64_t>(parts[4]);
    } catch (const nb::python_error& error) {
      load_error_ = call_python(helpers_.pack_error, error.value());
    }
  }

  [[gnu::flatten]] Outcome call(std::uint64_t index, const pool::Message& item,
                                pool::MessageWriter& result, pool::Stopwatch& watch) override {
    if (load_error_.is_valid()) return send(load_error_, result);
    // The parent could not send this item, and knows why.
    if (item.body.empty()) return Outcome::error;
    nb::object value;
    try {
      if (index - span_start_ >= span_) {
        span_start_ = index - (index % span_);
        items_.renew_repeats();
      }
      const nb::object argument = items_.decode(item);
      if (!seed_.is_none()) seed_(index);
      nb::object returned = watch.time([&] { return run(argument); });
      check_tensors(returned);
      value = std::move(returned);
      results_.encode(value, result);
      return Outcome::value;
    } catch (const nb::python_error& error) {
      result.restart_message();
      check_tensors(error.value());
      // Describing an error takes far longer than a small item, and the parent raises the first.
      if (!reports_all_ && first_reported_ && *first_reported_ < index) return Outcome::error;
      first_reported_ = index;
      return send(value.is_valid()
                      ? call_python(helpers_.pack_error, error.value(), nb::handle(value))
                      : call_python(helpers_.pack_error, error.value()),
                  result);
    }
  }

 private:
  void check_tensors(nb::handle result) const {
    if (!helpers_.watched.empty()) call_python(helpers_.check_watched, result);
  }

  [[nodiscard]] nb::object run(nb::handle item) const {
    if (style_ == ArgumentStyle::one) return call_python(function_, item);
    if (style_ == ArgumentStyle::star) return apply(function_, item, {});
    const auto parts = nb::borrow<nb::tuple>(item);
    const nb::dict keywords;
    if (PyDict_Update(keywords.ptr(), nb::handle(parts[2]).ptr()) != 0) throw nb::python_error();
    return apply(parts[0], parts[1], keywords);
  }

  // nanobind would unpack the arguments onto the stack.
  static nb::object apply(nb::handle function, nb::handle arguments, nb::handle keywords) {
    return checked(PyObject_Call(function.ptr(), nb::tuple(arguments).ptr(), keywords.ptr()));
  }

  [[gnu::noinline]] Outcome send(nb::handle packed_error, pool::MessageWriter& result) {
    results_.encode(packed_error, result);
    return Outcome::error;
  }

  const Helpers& helpers_;
  Decoder items_;
  Encoder results_;
  std::uint64_t span_ = 1;  // Only items within one span of indices may share a repeated object.
  std::uint64_t span_start_ = 0;
  nb::object function_;
  ArgumentStyle style_ = ArgumentStyle::call;
  nb::object seed_ = nb::none();
  bool reports_all_ = true;
  nb::object load_error_;
  std::optional<std::uint64_t> first_reported_;
};

class PythonRuntime : public pool::Runtime {
 public:
  PythonRuntime(Helpers helpers, pool::Worker& worker)
      : helpers_(std::move(helpers)), worker_(worker) {}

  std::unique_ptr<pool::Function> load(const pool::Message& function) override {
    return std::make_unique<PythonFunction>(function, helpers_, worker_);
  }
  void idle(os::FunctionRef<void()> wait) override { without_gil(wait); }

 private:
  Helpers helpers_;
  pool::Worker& worker_;
};

nb::object read(const pool::Greeting& greeting, std::size_t position) {
  nb::object value;
  greeting.read(position, [&](const pool::Message& each) { value = unpickle(each); });
  return value;
}

}  // namespace

void bind_pool_worker(nb::module_& module) {
  using pool::Worker;
  nb::class_<Worker>(module, "PoolWorker")
      .def_prop_ro("number", &Worker::number)
      .def("thread_plan",
           [](const Worker& worker) {
             return nb::make_tuple(worker.plan().changes, worker.plan().exact);
           })
      .def("greeting", [](const Worker& worker,
                          std::size_t position) { return read(worker.greeting(), position); })
      .def("fail_to_start",
           [](Worker& worker, nb::handle packed_error, nb::handle dumps) {
             worker.fail_to_start([&](pool::MessageWriter& writer) {
               pickle(packed_error, dumps, writer, Sender::worker);
             });
           })
      .def("serve", [](Worker& worker, nb::object pickler, nb::object pack_error, nb::list watched,
                       nb::object check_watched) {
        PythonRuntime runtime({std::move(pickler), std::move(pack_error), std::move(watched),
                               std::move(check_watched)},
                              worker);
        worker.serve(runtime);
      });
  module.def(
      "guard_pool", [](const std::vector<int>& inherited, nb::handle fork, nb::handle receive) {
        const auto prepare = [&](const pool::Greeting& greeting) {
          receive(nb::cpp_function(
              [greeting](std::size_t position) { return read(greeting, position); }));
        };
        return new Worker(
            pool::run_fork_server(inherited, [&] { return nb::cast<int>(fork()); }, prepare));
      });
}

}  // namespace shoal::python
