#include "bindings/pool/snapshot.h"

#include "bindings/pool/calling.h"

namespace shoal::python {
namespace {

// Shows `visit` each object that `container` holds, and then null.
template <class Visit>
void visit_contents(PyObject* container, Visit& visit) {
  if (PyList_CheckExact(container)) {
    for (Py_ssize_t at = 0; at < PyList_GET_SIZE(container); ++at) {
      visit(PyList_GET_ITEM(container, at));
    }
  } else if (PyDict_CheckExact(container)) {
    PyObject* key = nullptr;
    PyObject* value = nullptr;
    for (Py_ssize_t at = 0; PyDict_Next(container, &at, &key, &value) != 0;) {
      visit(key);
      visit(value);
    }
  } else if (PySet_CheckExact(container)) {
    for (const nb::handle each : nb::handle(container)) visit(each.ptr());
  } else {
    const nb::object attributes = checked(PyObject_GenericGetDict(container, nullptr));
    visit(reinterpret_cast<PyObject*>(Py_TYPE(container)));
    visit(attributes.ptr());
    if (PyDict_CheckExact(attributes.ptr())) visit_contents(attributes.ptr(), visit);
  }
  visit(nullptr);
}

}  // namespace

Snapshot::Snapshot(std::span<const nb::object> containers) {
  auto keep = [&](PyObject* content) { contents_.push_back(nb::borrow(content)); };
  for (const nb::object& each : containers) visit_contents(each.ptr(), keep);
}

bool Snapshot::matches(std::span<const nb::object> containers) const {
  std::size_t same = 0;
  std::size_t seen = 0;
  auto compare = [&](PyObject* content) {
    if (seen < contents_.size() && contents_[seen].ptr() == content) ++same;
    ++seen;
  };
  for (const nb::object& each : containers) visit_contents(each.ptr(), compare);
  return same == contents_.size() && seen == same;
}

}  // namespace shoal::python
