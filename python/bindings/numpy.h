#pragma once

#include "bindings/module.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#define NPY_TARGET_VERSION NPY_1_23_API_VERSION
#include <numpy/arrayobject.h>

namespace shoal::python {

/// NumPy is imported on first use, so that a rank that needs none starts sooner. Each source file
/// has its own table of NumPy's functions, and must call this before it uses one.
static void import_numpy() {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
}

}  // namespace shoal::python
