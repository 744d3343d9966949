find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS
  bindings/arguments.cpp
  bindings/array.cpp
  bindings/comm/c10d.cpp
  bindings/comm/data_parallel.cpp
  bindings/comm/grad_sync.cpp
  bindings/comm/group.cpp
  bindings/comm/messages.cpp
  bindings/comm/new_arrays.cpp
  bindings/comm/numbers.cpp
  bindings/comm/setup.cpp
  bindings/comm/shard.cpp
  bindings/comm/work.cpp
  bindings/dlpack.cpp
  bindings/error.cpp
  bindings/exit.cpp
  bindings/gil.cpp
  bindings/gloo/bridge.cpp
  bindings/gloo/mesh.cpp
  bindings/gloo/transport.cpp
  bindings/module.cpp
  bindings/plan/plan.cpp
  bindings/plan/trace.cpp
  bindings/pool/decoder.cpp
  bindings/pool/encoder.cpp
  bindings/pool/job.cpp
  bindings/pool/nodes.cpp
  bindings/pool/numpy_values.cpp
  bindings/pool/pickled.cpp
  bindings/pool/pool.cpp
  bindings/pool/repeats.cpp
  bindings/pool/snapshot.cpp
  bindings/pool/stream.cpp
  bindings/pool/worker.cpp
  bindings/shared_array.cpp
  bindings/tile/programs.cpp
  bindings/tile/rows.cpp
  bindings/tile/stand_in.cpp
  bindings/uninterrupted.cpp
)
target_link_libraries(_core PRIVATE shoal_plan Python::NumPy)
target_include_directories(_core PRIVATE .)
shoal_unite(_core WHOLE)

if(SKBUILD)
  set_target_properties(_core shoal_command PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS _core ${shoal_plugins} LIBRARY DESTINATION shoal)
  install(TARGETS shoal_command RUNTIME DESTINATION shoal/bin)
  if(SHOAL_LICENSES)  # Of the libraries that scripts/wheel puts in.
    install(DIRECTORY ${SHOAL_LICENSES}/ DESTINATION ${SKBUILD_METADATA_DIR}/licenses)
  endif()
endif()
