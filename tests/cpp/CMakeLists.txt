# The tests compile in half the time, and the library under test keeps its own flags.
add_compile_options(-O1)
include_directories(.)

add_library(shoal_serial OBJECT support/serial.cpp)
target_link_libraries(shoal_serial PUBLIC shoal_core)
# Most of the tests' time goes into these references.
target_compile_options(shoal_serial PRIVATE -O2 -fno-sanitize=all)
add_library(shoal_test_kernels OBJECT kernels/kernels_test.cpp)
target_link_libraries(shoal_test_kernels PUBLIC shoal_core GTest::gtest_main)

# The harness, and the suites whose ranks can be processes or threads.
add_library(shoal_test_protocols OBJECT
  comm/background_test.cpp
  comm/collectives_test.cpp
  comm/machines_test.cpp
  comm/messages_test.cpp
  grad/grad_sync_test.cpp
  grad/shared_mean_test.cpp
  support/ranks.cpp
  support/socket_transport.cpp
  support/trial.cpp
  tile/fused_test.cpp
)
target_link_libraries(shoal_test_protocols PUBLIC shoal_core GTest::gtest_main GTest::gmock)

add_executable(shoal_tests
  comm/api_test.cpp
  comm/campaign_test.cpp
  comm/deadlock_test.cpp
  comm/failures_test.cpp
  comm/join_test.cpp
  comm/nodes_test.cpp
  comm/poll_backoff_test.cpp
  comm/scale_test.cpp
  env/launcher_test.cpp
  env/threads_test.cpp
  grad/grad_plan_test.cpp
  launch/binding_test.cpp
  launch/lines_test.cpp
  os/cgroup_test.cpp
  pool/campaign_test.cpp
  pool/pool_test.cpp
  pool/remote_test.cpp
  pool/room_map_test.cpp
  sched/schedule_test.cpp
  support/campaign.cpp
  support/processes.cpp
  sweep/sweep_test.cpp
  tile/tile_test.cpp
)
target_link_libraries(shoal_tests PRIVATE shoal_launch shoal_serial shoal_test_kernels
                      shoal_test_protocols)
shoal_unite(shoal_test_protocols shoal_tests WHOLE)

shoal_mpi_programs(with comm/with_mpi.cpp)
if(TARGET PkgConfig::ompi_whole)
  add_library(strict_mpi MODULE comm/strict_mpi.cpp)
  target_compile_definitions(strict_mpi PRIVATE OMPI_SKIP_MPICXX)
  target_link_libraries(strict_mpi PRIVATE PkgConfig::ompi_whole shoal_warnings)
endif()

# The rest is built by the presets that scripts/test names.

add_executable(shoal_kernel_tests EXCLUDE_FROM_ALL)
target_link_libraries(shoal_kernel_tests PRIVATE shoal_serial shoal_test_kernels)

add_executable(shoal_race_tests EXCLUDE_FROM_ALL races/pool_test.cpp races/threads.cpp)
target_link_libraries(shoal_race_tests PRIVATE shoal_serial shoal_test_protocols)
target_link_options(shoal_race_tests PRIVATE LINKER:--wrap=mmap,--wrap=munmap)

add_custom_target(shoal_fuzzers)
foreach(parser cgroup costs joining launcher)
  add_executable(fuzz_${parser} EXCLUDE_FROM_ALL fuzz/${parser}.cpp)
  target_link_libraries(fuzz_${parser} PRIVATE shoal_plan)
  target_link_options(fuzz_${parser} PRIVATE -fsanitize=fuzzer)
  add_dependencies(shoal_fuzzers fuzz_${parser})
endforeach()
