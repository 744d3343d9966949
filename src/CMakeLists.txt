# The core is compiled once. The shared library exports its public names; the command, the Python
# extension and the tests link it statically and see its internals.
add_library(shoal_objects OBJECT
  comm/call.cpp
  comm/coll/inter/all_gather.cpp
  comm/coll/inter/broadcast.cpp
  comm/coll/inter/doubling.cpp
  comm/coll/inter/inter_node.cpp
  comm/coll/inter/net_call.cpp
  comm/coll/inter/parts.cpp
  comm/coll/inter/reduction.cpp
  comm/coll/inter/rounds.cpp
  comm/coll/intra/ahead.cpp
  comm/coll/intra/chain.cpp
  comm/coll/intra/choice.cpp
  comm/coll/intra/crew.cpp
  comm/coll/intra/direct.cpp
  comm/coll/intra/intra_node.cpp
  comm/coll/intra/movement.cpp
  comm/coll/intra/pulled.cpp
  comm/coll/intra/reduction.cpp
  comm/coll/intra/relayed.cpp
  comm/coll/intra/scattered.cpp
  comm/coll/intra/sliced.cpp
  comm/coll/intra/slots.cpp
  comm/coll/intra/staged.cpp
  comm/coll/intra/whole.cpp
  comm/communicator.cpp
  comm/core/failure.cpp
  comm/core/rank_map.cpp
  comm/core/sequencer.cpp
  comm/core/shape.cpp
  comm/core/signature.cpp
  comm/core/standby.cpp
  comm/core/view.cpp
  comm/deadlock/stall.cpp
  comm/deadlock/wait_graph.cpp
  comm/ending.cpp
  comm/group.cpp
  comm/join.cpp
  comm/messages/mailbox.cpp
  comm/messages/matcher.cpp
  comm/messages/net_pipe.cpp
  comm/messages/protocol.cpp
  comm/messages/receiving.cpp
  comm/messages/sending.cpp
  comm/messages/shm_pipe.cpp
  comm/net/group_link.cpp
  comm/net/packet.cpp
  comm/net/router.cpp
  comm/objects.cpp
  comm/pending.cpp
  comm/shared_arrays.cpp
  comm/shm/channel.cpp
  comm/shm/fd_exchange.cpp
  comm/shm/health.cpp
  comm/shm/hierarchy.cpp
  comm/shm/segment.cpp
  comm/shm/tree.cpp
  comm/shm/tuning.cpp
  comm/subgroups.cpp
  comm/work.cpp
  env/launcher.cpp
  env/threads.cpp
  grad/agenda.cpp
  grad/buckets.cpp
  grad/engine.cpp
  grad/grad_sync.cpp
  grad/node_array.cpp
  grad/node_sum.cpp
  grad/parameters.cpp
  grad/shared_mean.cpp
  grad/tuner.cpp
  kernels/copy.cpp
  kernels/partial.cpp
  kernels/reduce.cpp
  mpi/aside.cpp
  mpi/loader.cpp
  mpi/session.cpp
  os/cgroup.cpp
  os/child.cpp
  os/cpus.cpp
  os/environment.cpp
  os/fd.cpp
  os/file.cpp
  os/guardian.cpp
  os/last_words.cpp
  os/libraries.cpp
  os/limits.cpp
  os/memory.cpp
  os/output_file.cpp
  os/private_pages.cpp
  os/process.cpp
  os/self.cpp
  os/shared_memory.cpp
  os/signals.cpp
  os/socket.cpp
  os/sparse_file.cpp
  os/text.cpp
  os/threads.cpp
  os/topology.cpp
  os/usage.cpp
  os/wait.cpp
  pool/parent/arena.cpp
  pool/parent/dispatcher.cpp
  pool/parent/engine.cpp
  pool/parent/intake.cpp
  pool/parent/job_log.cpp
  pool/parent/node_access.cpp
  pool/parent/results.cpp
  pool/parent/snapshots.cpp
  pool/parent/supervisor.cpp
  pool/parent/task_table.cpp
  pool/pool.cpp
  pool/remote/agent.cpp
  pool/remote/head.cpp
  pool/remote/line.cpp
  pool/remote/mirror.cpp
  pool/remote/objects.cpp
  pool/remote/proxy.cpp
  pool/remote/spread_pool.cpp
  pool/remote/stream.cpp
  pool/shared/blob_store.cpp
  pool/shared/lending.cpp
  pool/shared/mappings.cpp
  pool/shared/message.cpp
  pool/shared/queue.cpp
  pool/shared/result_ring.cpp
  pool/shared/room_map.cpp
  pool/shared/segment.cpp
  pool/worker/fork_server.cpp
  pool/worker/greeting.cpp
  pool/worker/stopwatch.cpp
  pool/worker/worker.cpp
  sched/chunks.cpp
  sched/costs.cpp
  sched/lane.cpp
  sched/node_share.cpp
  sched/read_ahead.cpp
  sched/run_log.cpp
  tile/fused/accumulators.cpp
  tile/fused/casts.cpp
  tile/fused/executor.cpp
  tile/fused/grid.cpp
  tile/fused/loops.cpp
  tile/fused/placement.cpp
  tile/fused/runner.cpp
  tile/planner.cpp
  tile/probe.cpp
  tile/recycler.cpp
  tile/tiler.cpp
  trace/buffer.cpp
  trace/perfetto.cpp
  trace/recorder.cpp
  trace/rescue.cpp
  trace/session.cpp
  from_mpi.cpp
  setup.cpp
)
target_include_directories(shoal_objects PUBLIC ${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(shoal_objects PUBLIC hwy::hwy PkgConfig::hwloc Iconv::Iconv Threads::Threads ${CMAKE_DL_LIBS}
                      $<IF:$<BOOL:${SHOAL_PORTABLE}>,fmt::fmt-header-only,fmt::fmt>
                      shoal_warnings PRIVATE nlohmann_json::nlohmann_json)
target_compile_definitions(shoal_objects PUBLIC SHOAL_VERSION="${PROJECT_VERSION}")
# Highway includes each of these once for each target.
set_source_files_properties(kernels/copy.cpp kernels/reduce.cpp tile/fused/loops.cpp
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

add_library(shoal_core STATIC)
target_link_libraries(shoal_core PUBLIC shoal_objects)

set(shoal_plugins)
if(SHOAL_MPI)
  include(${PROJECT_SOURCE_DIR}/cmake/MpiPlugins.cmake)
endif()
set(shoal_plugins ${shoal_plugins} PARENT_SCOPE)

# The schedule model and the pictures, for the command and for Python.
add_library(shoal_plan STATIC
  plot/advice.cpp
  plot/axis.cpp
  plot/chart.cpp
  plot/curves.cpp
  plot/picture.cpp
  plot/report.cpp
  plot/strips.cpp
  plot/svg.cpp
  plot/timeline.cpp
  plot/words.cpp
  sched/cost_file/cells.cpp
  sched/cost_file/cost_column.cpp
  sched/cost_file/cost_file.cpp
  sched/cost_file/csv.cpp
  sched/cost_file/dialect.cpp
  sched/cost_file/numeral.cpp
  sched/model/lane_builder.cpp
  sched/model/overhead.cpp
  sched/model/schedule.cpp
  sched/model/simulation.cpp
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
  sweep/load_runner.cpp
  sweep/report.cpp
  sweep/sweep.cpp
  timing/collectives.cpp
)
target_link_libraries(shoal_launch PUBLIC shoal_plan)

add_executable(shoal_command
  cli/bench.cpp cli/info.cpp cli/main.cpp cli/plan.cpp cli/pool.cpp cli/run.cpp cli/sweep.cpp)
target_link_libraries(shoal_command PRIVATE shoal_launch CLI11::CLI11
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
shoal_unite(shoal_objects shoal_plan shoal_launch shoal_command APART comm/net comm/coll/inter)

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
