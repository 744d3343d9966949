# The core is compiled once. The shared library exports its public names; the command, the Python
# extension and the tests link it statically and see its internals.
add_library(shoal_objects OBJECT
  comm/call.cpp
  comm/channel.cpp
  comm/failure.cpp
  comm/intra_node.cpp
  comm/net_pipe.cpp
  comm/nodes/all_gather.cpp
  comm/nodes/reduction.cpp
  comm/communicator.cpp
  comm/deadlock.cpp
  comm/group.cpp
  comm/handover.cpp
  comm/health.cpp
  comm/join.cpp
  comm/mailbox.cpp
  comm/matcher.cpp
  comm/movement.cpp
  comm/nodes/crossing.cpp
  comm/nodes/fabric.cpp
  comm/nodes/many_nodes.cpp
  comm/nodes/packet.cpp
  comm/nodes/parts.cpp
  comm/nodes/rounds.cpp
  comm/nodes/uplink.cpp
  comm/objects.cpp
  comm/reduction.cpp
  comm/region.cpp
  comm/roster.cpp
  comm/segment.cpp
  comm/sequencer.cpp
  comm/shape.cpp
  comm/signature.cpp
  comm/subgroups.cpp
  comm/tuning.cpp
  comm/view.cpp
  comm/wait_graph.cpp
  comm/work.cpp
  env/launcher.cpp
  env/threads.cpp
  grad/agenda.cpp
  grad/buckets.cpp
  grad/engine.cpp
  grad/grad_sync.cpp
  grad/parameters.cpp
  grad/tuner.cpp
  kernels/copy.cpp
  kernels/partial.cpp
  kernels/reduce.cpp
  mpi/loader.cpp
  mpi/session.cpp
  os/cgroup.cpp
  os/child.cpp
  os/cpus.cpp
  os/environment.cpp
  os/fd.cpp
  os/file.cpp
  os/guardian.cpp
  os/libraries.cpp
  os/limits.cpp
  os/memory.cpp
  os/output_file.cpp
  os/process.cpp
  os/self.cpp
  os/shared_memory.cpp
  os/signals.cpp
  os/socket.cpp
  os/sparse_file.cpp
  os/text.cpp
  os/threads.cpp
  os/topology.cpp
  os/wait.cpp
  pool/board.cpp
  pool/dispatcher.cpp
  pool/engine.cpp
  pool/guardian.cpp
  pool/ledger.cpp
  pool/message.cpp
  pool/outbox.cpp
  pool/parcels.cpp
  pool/pool.cpp
  pool/queue.cpp
  pool/region.cpp
  pool/results.cpp
  pool/stopwatch.cpp
  pool/store.cpp
  pool/supervisor.cpp
  pool/timesheet.cpp
  pool/worker.cpp
  sched/chunks.cpp
  sched/costs.cpp
  sched/lane.cpp
  sched/read_ahead.cpp
  sched/run_log.cpp
  tile/planner.cpp
  tile/probe.cpp
  tile/recycler.cpp
  tile/tiler.cpp
  trace/buffer.cpp
  trace/perfetto.cpp
  trace/recorder.cpp
  trace/session.cpp
  from_mpi.cpp
  setup.cpp
)
target_include_directories(shoal_objects PUBLIC ${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(shoal_objects PUBLIC hwy::hwy PkgConfig::hwloc fmt::fmt Threads::Threads ${CMAKE_DL_LIBS}
                      shoal_warnings PRIVATE nlohmann_json::nlohmann_json)
target_compile_definitions(shoal_objects PUBLIC SHOAL_VERSION="${PROJECT_VERSION}")
# Highway includes each of these once for each target.
set_source_files_properties(kernels/copy.cpp kernels/reduce.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

add_library(shoal_core STATIC)
target_link_libraries(shoal_core PUBLIC shoal_objects)

# A plug-in for each MPI that is found. It does not link that MPI: the core loads the one that the
# program already uses, and else the one that was found here.
set(shoal_plugins)
function(shoal_mpi_plugin name module library)
  pkg_check_modules(${name} QUIET ${module})
  set(libraries ${${name}_LINK_LIBRARIES})
  list(FILTER libraries INCLUDE REGEX "/lib(${library})\\.so")
  if(NOT libraries)
    return()
  endif()
  list(GET libraries 0 path)
  file(REAL_PATH ${path} path)
  add_library(shoal_${name} MODULE mpi/plugin.cpp)
  target_include_directories(shoal_${name} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_include_directories(shoal_${name} SYSTEM PRIVATE ${${name}_INCLUDE_DIRS})
  target_compile_definitions(shoal_${name} PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
  target_link_libraries(shoal_${name} PRIVATE shoal_warnings)
  set_property(SOURCE mpi/loader.cpp APPEND PROPERTY COMPILE_DEFINITIONS SHOAL_PATH_${name}="${path}")
  set(shoal_plugins ${shoal_plugins} shoal_${name} PARENT_SCOPE)
endfunction()
if(SHOAL_MPI)
  shoal_mpi_plugin(openmpi ompi-c mpi)
  shoal_mpi_plugin(mpich mpich "mpich|mpi")
endif()
set(shoal_plugins ${shoal_plugins} PARENT_SCOPE)

# The schedule model and the pictures, for the command and for Python.
add_library(shoal_plan STATIC
  plot/axis.cpp
  plot/chart.cpp
  plot/curves.cpp
  plot/picture.cpp
  plot/report.cpp
  plot/strips.cpp
  plot/svg.cpp
  plot/timeline.cpp
  plot/words.cpp
  sched/cells.cpp
  sched/cost_column.cpp
  sched/cost_file.cpp
  sched/dialect.cpp
  sched/numeral.cpp
  sched/overhead.cpp
  sched/schedule.cpp
  sched/simulation.cpp
  sched/sketch.cpp
  sched/table.cpp
)
target_link_libraries(shoal_plan PUBLIC shoal_core)

# What only the command needs.
add_library(shoal_launch STATIC
  launch/binding.cpp
  launch/launch.cpp
  launch/lines.cpp
  launch/ranks.cpp
  launch/relay.cpp
  launch/supervisor.cpp
  os/streams.cpp
  os/usage.cpp
  tile/rig.cpp
  tile/sweep.cpp
)
target_link_libraries(shoal_launch PUBLIC shoal_core)

add_executable(shoal_command cli/info.cpp cli/main.cpp cli/plan.cpp cli/run.cpp cli/sweep.cpp
               cli/sweep_report.cpp)
target_link_libraries(shoal_command PRIVATE shoal_launch shoal_plan CLI11::CLI11
                      nlohmann_json::nlohmann_json)
set(plugins_from_command ..)
if(NOT SKBUILD)
  file(RELATIVE_PATH plugins_from_command ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
endif()
target_compile_definitions(shoal_command PRIVATE SHOAL_PLUGINS="${plugins_from_command}")
set_target_properties(shoal_command PROPERTIES
  OUTPUT_NAME shoal RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
# It only parses and prints, and CLI11 is slow to optimise.
target_compile_options(shoal_command PRIVATE -O1)
shoal_unite(shoal_objects shoal_plan shoal_launch shoal_command)

if(NOT SKBUILD OR SHOAL_DEVELOP)
  add_library(shoal SHARED)
  add_library(shoal::shoal ALIAS shoal)
  target_link_libraries(shoal PRIVATE shoal_objects)
  target_compile_features(shoal PUBLIC cxx_std_20)
  target_include_directories(shoal PUBLIC
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  set_target_properties(shoal PROPERTIES
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
endif()
