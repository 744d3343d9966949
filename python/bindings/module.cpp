#include "bindings/module.h"

#include <nanobind/stl/string_view.h>

#include "bindings/gil.h"
#include "kernels/dtype.h"

NB_MODULE(_core, module) {
  using namespace shoal::python;
  // Groups and works that are alive at exit are no leak.
  nb::set_leak_warnings(false);
  module.attr("version") = SHOAL_VERSION;
  nb::list dtypes;
  for (const auto& dtype : shoal::kernels::dtypes) dtypes.append(dtype.name);
  module.attr("dtypes") = nb::tuple(dtypes);
  nb::list ops;
  for (const auto& name : shoal::kernels::op_names) ops.append(name);
  module.attr("ops") = nb::tuple(ops);

  connect_waits_to_python();
  bind_errors();
  bind_exit(module);
  bind_work(module);
  auto group = bind_group(module);
  bind_messages(module, group);
  bind_new_arrays(group);
  bind_numbers(group);
  bind_bridge(module);
  bind_backend(module, group);
  bind_data_parallel(module);
  bind_grad_sync(module);
  bind_shard(module);
  bind_uninterrupted(module);
  bind_setup(module);
  bind_pool_worker(module);
  bind_plan(module);
  bind_pool(module);
  bind_shared_array(module);
  bind_tile(module);
  bind_programs(module);
  bind_stand_in(module);
  bind_trace(module);
}
