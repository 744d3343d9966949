find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS
  bindings/arguments.cpp
  bindings/array.cpp
  bindings/backend.cpp
  bindings/bridge.cpp
  bindings/data_parallel.cpp
  bindings/dlpack.cpp
  bindings/error.cpp
  bindings/exit.cpp
  bindings/gil.cpp
  bindings/grad_sync.cpp
  bindings/group.cpp
  bindings/module.cpp
  bindings/plan.cpp
  bindings/pool.cpp
  bindings/pool_codec.cpp
  bindings/pool_worker.cpp
  bindings/setup.cpp
  bindings/tile.cpp
  bindings/trace.cpp
  bindings/uninterrupted.cpp
  bindings/work.cpp
)
target_link_libraries(_core PRIVATE shoal_plan Python::NumPy)
shoal_unite(_core)

if(SKBUILD)
  set_target_properties(_core shoal_command PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS _core ${shoal_plugins} LIBRARY DESTINATION shoal)
  install(TARGETS shoal_command RUNTIME DESTINATION shoal/bin)
endif()
