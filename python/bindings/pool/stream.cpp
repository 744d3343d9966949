// What a caller waits on. It is not written in Python, where a signal handler that raises may do so
// between any two steps, and would lose a result or leave a lock held.
#include <array>
#include <atomic>
#include <new>

#include "bindings/pool/calling.h"
#include "bindings/pool/job.h"

namespace shoal::python {
namespace {

// The base of the pool's iterators. Their method `_await_next(timeout)` returns None once the next
// value is in the list, and otherwise the exception that ends the iteration.
class PoolStream {
 public:
  // A value of the class `failure` stands for its `error`. If `gives_up`, the job is cancelled when
  // an error is raised, or when the iterator is dropped after it has been asked for a value.
  PoolStream(nb::handle job, nb::list values, nb::handle failure, bool gives_up)
      : job_(nb::cast<PythonJob&>(job)),
        job_object_(nb::borrow(job)),
        values_(std::move(values)),
        failure_(nb::borrow(failure)),
        gives_up_(gives_up) {}
  PoolStream(const PoolStream&) = delete;
  PoolStream& operator=(const PoolStream&) = delete;
  ~PoolStream() {
    if (job_.is_inherited() || has_ended_) return;
    pool::Dispatcher& dispatcher = job_.dispatcher();
    if (gives_up_ && was_asked_) {
      dispatcher.cancel(*job_.job());
    } else {
      dispatcher.abandon(*job_.job());
    }
  }

  // Returns null, with the error set, in place of throwing it.
  PyObject* next(nb::handle self, nb::handle timeout) {
    static Name await_next{"_await_next"};
    was_asked_ = true;
    while (!has_ended_ && !job_.has_next(values_)) {
      const nb::object ending = call_python(nb::getattr(self, await_next.get()), timeout);
      if (!ending.is_none() && !has_ended_) return end_with(ending);
    }
    if (has_ended_) {
      PyErr_SetNone(PyExc_StopIteration);
      return nullptr;
    }
    nb::object value = job_.take_next(values_);
    if (!value.type().is(failure_)) return value.release().ptr();
    const nb::object error = value.attr("error");
    return gives_up_ ? end_with(error) : raise(error);
  }

  void close() {
    has_ended_ = true;
    job_.dispatcher().cancel(*job_.job());
  }

  static PyObject* iterate(PyObject* self) { return iterate_within(self, Py_None); }

  // nanobind's methods have no signature that `inspect` can read.
  static PyObject* next_method(PyObject* self, PyObject* arguments, PyObject* keywords) {
    static std::array<char*, 2> names{const_cast<char*>("timeout"), nullptr};
    PyObject* timeout = Py_None;
    if (PyArg_ParseTupleAndKeywords(arguments, keywords, "|O:next", names.data(), &timeout) == 0) {
      return nullptr;
    }
    return iterate_within(self, timeout);
  }

  static PyObject* iterate_within(PyObject* self, PyObject* timeout) {
    if (!nb::inst_ready(self)) return raise(nb::handle(PyExc_TypeError)("it is not initialised."));
    try {
      return nb::inst_ptr<PoolStream>(self)->next(self, timeout);
    } catch (nb::python_error& error) {
      error.restore();
    } catch (const std::exception& error) {
      static LazyImport kind{"shoal._errors", "Error"};
      PyErr_SetString(kind.get().ptr(), error.what());
    }
    return nullptr;
  }

  static int traverse(PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(self));
    if (nb::inst_ready(self)) Py_VISIT(nb::inst_ptr<PoolStream>(self)->values_.ptr());
    return 0;
  }

 private:
  static PyObject* raise(nb::handle error) {
    PyErr_SetObject(error.type().ptr(), error.ptr());
    return nullptr;
  }

  PyObject* end_with(nb::handle error) {
    close();
    return raise(error);
  }

  PythonJob& job_;
  nb::object job_object_;
  nb::list values_;
  nb::object failure_;
  bool gives_up_;
  bool was_asked_ = false;
  bool has_ended_ = false;
};

// Like threading.Event, for one use.
class Latch {
 public:
  void set() {
    is_set_.store(true, std::memory_order_relaxed);  // The GIL orders the rest.
    bell_.ring();
  }

  bool wait(nb::handle timeout) {
    const auto is_set = [&] { return is_set_.load(std::memory_order_relaxed); };
    if (is_set()) return true;
    if (generation_ != os::fork_generation()) {  // Only a thread of the parent would set it.
      throw Error("a forked child cannot wait for the results of its parent's pool.");
    }
    const os::Seconds longest =
        timeout.is_none() ? os::forever : os::Seconds(nb::cast<double>(timeout));
    if (longest <= os::Seconds(0)) return false;
    without_gil([&] {
      for (os::Checks checks; !is_set() && checks.elapsed() < longest; checks.due()) {
        bell_.sleep_unless(is_set, std::min(checks.time_to_next(), longest - checks.elapsed()));
      }
    });
    return is_set();
  }

 private:
  std::atomic<bool> is_set_{false};
  os::Bell bell_;
  std::uint32_t generation_ = os::fork_generation();
};

}  // namespace

void bind_pool_stream(nb::module_& module) {
  static std::array methods{
      PyMethodDef{
          "next",
          reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(PoolStream::next_method)),
          METH_VARARGS | METH_KEYWORDS, "next($self, /, timeout=None)\n--\n\n"},
      PyMethodDef{}};
  static const std::array slots{
      PyType_Slot{Py_tp_methods, methods.data()},
      PyType_Slot{Py_tp_iter, reinterpret_cast<void*>(PyObject_SelfIter)},
      PyType_Slot{Py_tp_iternext, reinterpret_cast<void*>(PoolStream::iterate)},
      PyType_Slot{Py_tp_traverse, reinterpret_cast<void*>(PoolStream::traverse)},
      PyType_Slot{0, nullptr}};
  nb::class_<PoolStream>(module, "PoolStream", nb::type_slots(slots.data()))
      .def(nb::init<nb::handle, nb::list, nb::handle, bool>())
      .def("_cancel", &PoolStream::close);
  nb::class_<Latch>(module, "Latch")
      .def(nb::init<>())
      .def("set", &Latch::set)
      .def("wait", &Latch::wait, nb::arg().none());
}

}  // namespace shoal::python
