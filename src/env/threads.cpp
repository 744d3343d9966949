#include "env/threads.h"

#include <algorithm>
#include <array>
#include <string>

#include "os/text.h"

namespace shoal::env {
namespace {

constexpr std::array limit_names{
    "OMP_NUM_THREADS",     "MKL_NUM_THREADS",   "OPENBLAS_NUM_THREADS",   "BLIS_NUM_THREADS",
    "NUMEXPR_NUM_THREADS", "NUMBA_NUM_THREADS", "OPENCV_FOR_THREADS_NUM",
};

}  // namespace

int thread_share(int cpus, int ranks) { return std::max(1, cpus / ranks); }

os::Variables missing_thread_limits(const os::Variables& variables, int threads) {
  if (const auto found = variables.find("OMP_NUM_THREADS"); found != variables.end()) {
    threads = os::parse_integer<int>(found->second).value_or(threads);
  }
  os::Variables missing;
  for (const char* name : limit_names) {
    if (!variables.contains(name)) missing[name] = std::to_string(threads);
  }
  return missing;
}

}  // namespace shoal::env
