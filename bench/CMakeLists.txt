shoal_mpi_programs(collectives collectives/contest.cpp)
shoal_mpi_programs(cluster cluster/contest.cpp)

# The counting build compiles the groups once more, with the marks of comm/core/traffic.h on.
get_target_property(counted shoal_objects SOURCES)
list(FILTER counted INCLUDE REGEX "^comm/")
list(TRANSFORM counted PREPEND ${PROJECT_SOURCE_DIR}/src/)
add_executable(collectives_traffic collectives/traffic.cpp ${counted})
target_compile_definitions(collectives_traffic PRIVATE SHOAL_COUNT_TRAFFIC)
target_compile_options(collectives_traffic PRIVATE -O0)
set_source_files_properties(collectives/traffic.cpp PROPERTIES COMPILE_OPTIONS -O2
                            SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(collectives_traffic PRIVATE shoal_core)
shoal_unite(collectives_traffic WHOLE APART ${PROJECT_SOURCE_DIR}/src/comm/net
            ${PROJECT_SOURCE_DIR}/src/comm/coll/inter)
