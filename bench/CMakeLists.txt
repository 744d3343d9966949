shoal_mpi_programs(collectives collectives/contest.cpp)
