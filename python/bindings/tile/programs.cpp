// Fused programs, and the loops of NumPy's that their steps use.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <cfenv>

#include "bindings/gil.h"
#include "bindings/numpy.h"
#include "kernels/dtype.h"
#include "tile/fused/casts.h"
#include "tile/fused/executor.h"
#include "tile/fused/loops.h"

#define NO_IMPORT_UFUNC
#include <numpy/ufuncobject.h>

namespace shoal::python {
namespace {

using Sizes = std::vector<std::int64_t>;
using Places = std::vector<std::size_t>;

// `place` is one in `ufunc.types`.
tile::Loop ufunc_loop(nb::handle ufunc, int place) {
  const auto* fields = reinterpret_cast<const PyUFuncObject*>(ufunc.ptr());
  return {fields->functions[place], fields->data != nullptr ? fields->data[place] : nullptr};
}

DType dtype_named(std::string_view name) {
  const auto* found = std::ranges::find(kernels::dtypes, name, &kernels::DTypeInfo::name);
  if (found == kernels::dtypes.end()) throw nb::value_error("unknown dtype");
  return static_cast<DType>(found - kernels::dtypes.begin());
}

// It must be an array whose shape broadcasts to `shape`.
tile::Array broadcast(nb::handle value, const Sizes& shape) {
  auto* array = reinterpret_cast<PyArrayObject*>(value.ptr());
  tile::Array found{PyArray_BYTES(array), Sizes(shape.size())};
  const std::size_t missing = shape.size() - static_cast<std::size_t>(PyArray_NDIM(array));
  for (int axis = 0; axis < PyArray_NDIM(array); ++axis) {
    if (PyArray_DIM(array, axis) > 1)
      found.strides.at(missing + axis) = PyArray_STRIDE(array, axis);
  }
  return found;
}

int as_numpy_flags(int raised) {
  const auto flag = [&](int exception, int numpys) {
    return (raised & exception) != 0 ? numpys : 0;
  };
  return flag(FE_DIVBYZERO, NPY_FPE_DIVIDEBYZERO) | flag(FE_OVERFLOW, NPY_FPE_OVERFLOW) |
         flag(FE_UNDERFLOW, NPY_FPE_UNDERFLOW) | flag(FE_INVALID, NPY_FPE_INVALID);
}

// Holds the arrays, so that they outlast a run whatever a signal handler does.
class PythonProgram {
 public:
  explicit PythonProgram(Sizes shape) { program_.shape = std::move(shape); }

  std::size_t add_source(nb::handle array) {
    const auto bytes = PyArray_ITEMSIZE(reinterpret_cast<PyArrayObject*>(array.ptr()));
    program_.values.push_back(
        {.item_bytes = static_cast<std::size_t>(bytes), .source = held(array)});
    return program_.values.size() - 1;
  }

  // Returns the place of its first output.
  std::size_t add_step(const tile::Loop& loop, Places inputs, const Places& item_bytes) {
    tile::Step& step = program_.steps.emplace_back(tile::Step{loop, std::move(inputs), {}});
    for (const std::size_t bytes : item_bytes) {
      step.outputs.push_back(program_.values.size());
      program_.values.push_back({bytes});
    }
    return step.outputs.at(0);
  }

  void store(std::size_t value, nb::handle array) {
    program_.values.at(value).target = held(array);
  }

  void reduce(std::size_t value, const tile::Reducer& reducer, nb::handle array) {
    program_.reduction = {value, reducer, held(array)};
  }

  [[nodiscard]] std::tuple<std::vector<int>, int> run(
      std::optional<int> threads, std::optional<std::uint64_t> tile_bytes) const {
    tile::Settings settings{threads, tile_bytes};
    // Whoever sets both wants these threads on these tiles.
    if (threads && tile_bytes) settings.work_per_thread = 1;
    tile::Outcome outcome = value_without_gil([&] { return tile::execute(program_, settings); });
    std::ranges::transform(outcome.raised, outcome.raised.begin(), as_numpy_flags);
    return {outcome.raised, outcome.threads};
  }

 private:
  tile::Array held(nb::handle array) {
    arrays_.push_back(nb::borrow(array));
    return broadcast(array, program_.shape);
  }

  tile::Program program_;
  std::vector<nb::object> arrays_;
};

}  // namespace

void bind_programs(nb::module_& module) {
  const nb::class_<tile::Loop> loop(module, "Loop");
  const nb::class_<tile::Reducer> reducer(module, "Reducer");
  nb::class_<PythonProgram>(module, "Program")
      .def("__init__",
           [](PythonProgram* self, Sizes shape) {
             import_numpy();
             new (self) PythonProgram(std::move(shape));
           })
      .def("add_source", &PythonProgram::add_source)
      .def("add_step", &PythonProgram::add_step)
      .def("store", &PythonProgram::store)
      .def("reduce", &PythonProgram::reduce)
      .def("run", &PythonProgram::run, nb::arg().none(), nb::arg().none());
  module.attr("most_axes") = tile::most_axes;
  module.def("ufunc_loop", ufunc_loop);
  module.def("cast_loop", [](std::string_view from, std::string_view to) {
    return tile::cast_loop(dtype_named(from), dtype_named(to));
  });
  module.def("copy_loop", tile::copy_loop);
  module.def("select_loop", tile::select_loop);
  module.def("arithmetic_loop", [](std::string_view name, std::string_view dtype) {
    return tile::arithmetic_loop(name, dtype_named(dtype));
  });
  module.def("compensated_sum",
             [](std::string_view dtype) { return tile::compensated_sum(dtype_named(dtype)); });
  module.def("reducer_of", [](const tile::Loop& binary, const nb::bytes& identity) {
    return tile::Reducer{binary,
                         binary,
                         tile::copy_loop(identity.size()),
                         {identity.c_str(), identity.c_str() + identity.size()}};
  });
}

}  // namespace shoal::python
