#pragma once

#include <nanobind/nanobind.h>
#include <shoal/group.h>

#include <string_view>

// shoal._core, which the package wraps. Its types are in _core.pyi.
namespace shoal::python {

namespace nb = nanobind;

/// An error's message, which may not be valid UTF-8.
nb::object to_text(std::string_view message);

/// A module's attribute, imported on first use and then kept. The GIL guards it: a static that
/// imported while it was initialised could deadlock, since the import may release the GIL.
class LazyImport {
 public:
  constexpr LazyImport(const char* module, const char* name) noexcept
      : module_(module), name_(name) {}

  nb::handle get() {
    if (value_ == nullptr)
      value_ = nb::getattr(nb::module_::import_(module_), name_).release().ptr();
    return value_;
  }

 private:
  const char* module_;
  const char* name_;
  PyObject* value_ = nullptr;
};

void bind_errors();
void bind_exit(nb::module_& module);
void bind_work(nb::module_& module);
nb::class_<Group> bind_group(nb::module_& module);
void bind_backend(nb::module_& module, nb::class_<Group>& group);
void bind_messages(nb::module_& module, nb::class_<Group>& group);
void bind_new_arrays(nb::class_<Group>& group);
void bind_numbers(nb::class_<Group>& group);
void bind_bridge(nb::module_& module);
void bind_data_parallel(nb::module_& module);
void bind_grad_sync(nb::module_& module);
void bind_plan(nb::module_& module);
void bind_pool(nb::module_& module);
void bind_pool_job(nb::module_& module);
void bind_pool_nodes(nb::module_& module);
void bind_pool_stream(nb::module_& module);
void bind_pool_worker(nb::module_& module);
void bind_programs(nb::module_& module);
void bind_setup(nb::module_& module);
void bind_shard(nb::module_& module);
void bind_shared_array(nb::module_& module);
void bind_stand_in(nb::module_& module);
void bind_tile(nb::module_& module);
void bind_trace(nb::module_& module);
void bind_uninterrupted(nb::module_& module);

}  // namespace shoal::python
