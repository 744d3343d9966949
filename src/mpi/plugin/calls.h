#pragma once

#include <mpi.h>

#include <array>
#include <stdexcept>
#include <string>

namespace shoal::mpi {

inline std::string text_of(int code) {
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  return text.data();
}

inline void check(int code) {
  if (code != MPI_SUCCESS) throw std::runtime_error(text_of(code));
}

// The standard ABI has no handles for Fortran, and other integers in their place.
#ifdef MPI_ABI_VERSION
inline MPI_Comm comm_of(int handle) { return MPI_Comm_fromint(handle); }
inline int handle_of(MPI_Comm comm) { return MPI_Comm_toint(comm); }
#else
inline MPI_Comm comm_of(int handle) { return MPI_Comm_f2c(handle); }
inline int handle_of(MPI_Comm comm) { return MPI_Comm_c2f(comm); }
#endif

}  // namespace shoal::mpi
