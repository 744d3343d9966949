# One program per MPI, because two MPIs cannot share a process.
foreach(mpi ompi mpich)
  pkg_check_modules(${mpi} QUIET IMPORTED_TARGET ${mpi})
  if(${mpi}_FOUND)
    add_executable(collectives_${mpi} collectives/contest.cpp)
    target_compile_definitions(collectives_${mpi} PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
    target_link_libraries(collectives_${mpi}
                          PRIVATE shoal::shoal fmt::fmt PkgConfig::${mpi} shoal_warnings)
  endif()
endforeach()
