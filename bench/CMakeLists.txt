shoal_mpi_programs(collectives collectives/contest.cpp)
shoal_mpi_programs(cluster cluster/contest.cpp)
