# The tests compile in half the time, and the library under test keeps its own flags.
add_compile_options(-O1)

add_library(shoal_serial OBJECT serial.cpp)
target_link_libraries(shoal_serial PUBLIC shoal_core)
# Most of the tests' time goes into these references.
target_compile_options(shoal_serial PRIVATE -O2 -fno-sanitize=all)
add_library(shoal_test_kernels OBJECT kernels_test.cpp)
target_link_libraries(shoal_test_kernels PUBLIC shoal_core GTest::gtest_main)

# The harness, and the suites whose ranks can be processes or threads.
add_library(shoal_test_protocols OBJECT
  collectives_test.cpp
  grad_sync_test.cpp
  messages_test.cpp
  ranks.cpp
  socket_network.cpp
  trial.cpp
)
target_link_libraries(shoal_test_protocols PUBLIC shoal_core GTest::gtest_main GTest::gmock)

add_executable(shoal_tests
  api_test.cpp
  binding_test.cpp
  campaign.cpp
  campaign_groups_test.cpp
  campaign_pools_test.cpp
  cgroup_test.cpp
  deadlock_test.cpp
  failures_test.cpp
  grad_plan_test.cpp
  join_test.cpp
  launcher_test.cpp
  lines_test.cpp
  naps_test.cpp
  nodes_test.cpp
  pool_test.cpp
  processes.cpp
  scale_test.cpp
  schedule_test.cpp
  threads_test.cpp
  tile_test.cpp
)
target_link_libraries(shoal_tests PRIVATE shoal_launch shoal_plan shoal_serial shoal_test_kernels
                      shoal_test_protocols)
shoal_unite(shoal_test_protocols shoal_tests)

shoal_mpi_programs(with with_mpi.cpp)

# The rest is built by the presets that scripts/test names.

add_executable(shoal_kernel_tests EXCLUDE_FROM_ALL)
target_link_libraries(shoal_kernel_tests PRIVATE shoal_serial shoal_test_kernels)

add_executable(shoal_race_tests EXCLUDE_FROM_ALL races/pool_test.cpp races/threads.cpp)
target_include_directories(shoal_race_tests PRIVATE .)
target_link_libraries(shoal_race_tests PRIVATE shoal_serial shoal_test_protocols)
target_link_options(shoal_race_tests PRIVATE LINKER:--wrap=mmap,--wrap=munmap)

add_custom_target(shoal_fuzzers)
foreach(parser cgroup costs joining launcher)
  add_executable(fuzz_${parser} EXCLUDE_FROM_ALL fuzz/${parser}.cpp)
  target_link_libraries(fuzz_${parser} PRIVATE shoal_plan)
  target_link_options(fuzz_${parser} PRIVATE -fsanitize=fuzzer)
  add_dependencies(shoal_fuzzers fuzz_${parser})
endforeach()
