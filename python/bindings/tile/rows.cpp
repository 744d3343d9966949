#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>

#include <memory>

#include "bindings/numpy.h"
#include "bindings/pool/calling.h"
#include "kernels/copy.h"
#include "os/shared_memory.h"
#include "tile/recycler.h"
#include "tile/tiler.h"

namespace shoal::python {
namespace {

using tile::Recycler;

// Each array holds the capsule of its allocator, so one that outlives its tile can still be freed.
struct Allocator {
  static Recycler& of(void* context) { return *static_cast<Recycler*>(context); }

  Recycler recycler;
  PyDataMem_Handler handler{
      "shoal_tiles",
      1,
      {&recycler, [](void* context, std::size_t bytes) { return of(context).allocate(bytes); },
       [](void* context, std::size_t count, std::size_t each) {
         std::size_t bytes = 0;
         return __builtin_mul_overflow(count, each, &bytes) ? nullptr
                                                            : of(context).allocate_zeros(bytes);
       },
       [](void* /*context*/, void* block, std::size_t bytes) {
         return Recycler::resize(block, bytes);
       },
       [](void* context, void* block, std::size_t /*bytes*/) { of(context).release(block); }}};
};

nb::object capsule_of(std::unique_ptr<Allocator> allocator) {
  nb::object capsule =
      checked(PyCapsule_New(&allocator->handler, "mem_handler", [](PyObject* self) {
        delete static_cast<Allocator*>(PyCapsule_GetContext(self));
      }));
  PyCapsule_SetContext(capsule.ptr(), allocator.release());
  return capsule;
}

// NumPy keeps its allocator in a context variable, so other threads are not affected.
class AllocatorScope {
 public:
  explicit AllocatorScope(nb::handle capsule)
      : outer_(checked(PyDataMem_SetHandler(capsule.ptr()))) {}
  AllocatorScope(const AllocatorScope&) = delete;
  AllocatorScope& operator=(const AllocatorScope&) = delete;
  ~AllocatorScope() {
    PyObject* ours = PyDataMem_SetHandler(outer_.ptr());
    if (ours == nullptr) PyErr_WriteUnraisable(nullptr);
    Py_XDECREF(ours);
  }

 private:
  nb::object outer_;
};

class PythonTiler {
 public:
  PythonTiler(std::uint64_t row_bytes, std::optional<std::uint64_t> tile_bytes,
              const std::array<std::uint64_t, 3>& proposal, std::uint64_t least_rows)
      : tiler_(row_bytes, tile_bytes, {proposal[0], proposal[1], proposal[2]}, least_rows) {
    import_numpy();
    auto allocator = std::make_unique<Allocator>();
    recycler_ = &allocator->recycler;
    capsule_ = capsule_of(std::move(allocator));
  }
  PythonTiler(const PythonTiler&) = delete;
  PythonTiler& operator=(const PythonTiler&) = delete;
  ~PythonTiler() { recycler_->close(); }

  [[nodiscard]] std::uint64_t next_rows(std::uint64_t left) const { return tiler_.next_rows(left); }

  void run(std::uint64_t begin, std::uint64_t end, nb::handle body) {
    const AllocatorScope scope(capsule_);
    tiler_.run(begin, end, [&](std::uint64_t from, std::uint64_t to) {
      call_python(body, nb::int_(from), nb::int_(to));
    });
  }

 private:
  tile::Tiler tiler_;
  Recycler* recycler_;
  nb::object capsule_;
};

PyArrayObject* array_in(nb::handle value) {
  import_numpy();
  if (!PyArray_Check(value.ptr())) throw nb::type_error("expected an array");
  return reinterpret_cast<PyArrayObject*>(value.ptr());
}

// Returns false, and does nothing, unless the two are plain runs of the same bytes that lie apart.
bool store_uncached(nb::handle target, nb::handle source) {
  PyArrayObject* to = array_in(target);
  PyArrayObject* from = array_in(source);
  const bool are_alike = PyArray_ISCARRAY(to) && PyArray_ISCARRAY_RO(from) &&
                         PyArray_ISNUMBER(to) && PyArray_TYPE(to) == PyArray_TYPE(from) &&
                         PyArray_SIZE(to) == PyArray_SIZE(from);
  if (!are_alike) return false;
  auto* first = static_cast<std::byte*>(PyArray_DATA(to));
  const auto* other = static_cast<const std::byte*>(PyArray_DATA(from));
  const auto bytes = static_cast<std::size_t>(PyArray_NBYTES(to));
  if (std::less<>()(first, other + bytes) && std::less<>()(other, first + bytes)) return false;
  kernels::copy_uncached(first, other, bytes);
  return true;
}

void prefault(nb::handle value) {
  PyArrayObject* array = array_in(value);
  const auto region = os::SharedMemory::for_workers(PyArray_DATA(array));
  if (!region || !PyArray_IS_C_CONTIGUOUS(array)) return;
  region->prefault(PyArray_DATA(array), static_cast<std::size_t>(PyArray_NBYTES(array)));
}

}  // namespace

void bind_tile(nb::module_& module) {
  const auto plain = nb::arg();
  nb::class_<PythonTiler>(module, "Tiler")
      .def(nb::init<std::uint64_t, std::optional<std::uint64_t>,
                    const std::array<std::uint64_t, 3>&, std::uint64_t>(),
           plain, nb::arg().none(), plain, plain)
      .def("next_rows", &PythonTiler::next_rows)
      .def("run", &PythonTiler::run);
  module.attr("smallest_tile") = tile::smallest_tile;
  module.def("propose_tiles", [](int workers) {
    const auto [size, limit, inner] =
        tile::propose(tile::topology(), tile::workers_beside(workers));
    return nb::make_tuple(nb::make_tuple(size, limit, inner),
                          tile::last_level_bytes(tile::topology()));
  });
  module.def("store_uncached", store_uncached);
  module.def("prefault", prefault);
}

}  // namespace shoal::python
