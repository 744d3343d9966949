# Builds SOURCE as NAME_ompi and NAME_mpich, because two MPIs cannot share a process.
function(shoal_mpi_programs name source)
  foreach(mpi ompi mpich)
    pkg_check_modules(${mpi}_whole QUIET IMPORTED_TARGET ${mpi})
    if(${mpi}_whole_FOUND)
      add_executable(${name}_${mpi} ${source})
      target_compile_definitions(${name}_${mpi} PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
      target_link_libraries(${name}_${mpi}
                            PRIVATE shoal::shoal fmt::fmt PkgConfig::${mpi}_whole shoal_warnings)
    endif()
  endforeach()
endfunction()
