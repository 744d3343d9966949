add_executable(shoal_tests
  api_test.cpp
  binding_test.cpp
  cgroup_test.cpp
  collectives_test.cpp
  failures_test.cpp
  grad_plan_test.cpp
  grad_sync_test.cpp
  join_test.cpp
  kernels_test.cpp
  launcher_test.cpp
  lines_test.cpp
  messages_test.cpp
  nodes_test.cpp
  pool_test.cpp
  ranks.cpp
  scale_test.cpp
  schedule_test.cpp
  serial.cpp
  socket_network.cpp
  threads_test.cpp
  tile_test.cpp
)
target_link_libraries(shoal_tests PRIVATE shoal_launch shoal_plan GTest::gtest_main GTest::gmock)
# The tests compile in half the time, and the library under test keeps its own flags.
target_compile_options(shoal_tests PRIVATE -O1 -ffp-contract=off)

shoal_mpi_programs(with with_mpi.cpp)
