#include "env/threads.h"

#include <fmt/format.h>
#include <shoal/error.h>

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "env/launcher.h"
#include "os/cgroup.h"
#include "os/cpus.h"
#include "os/libraries.h"
#include "os/self.h"
#include "os/text.h"

namespace shoal::env {
namespace {

using os::value_of;

// A value that the user gave one of the first four goes for the rest too. Otherwise shoal's own
// MKL_NUM_THREADS would override the user's OMP_NUM_THREADS in PyTorch.
constexpr std::array<std::string_view, 7> names{
    "OMP_NUM_THREADS",     "MKL_NUM_THREADS",   "OPENBLAS_NUM_THREADS",   "BLIS_NUM_THREADS",
    "NUMEXPR_NUM_THREADS", "NUMBA_NUM_THREADS", "OPENCV_FOR_THREADS_NUM",
};
constexpr std::size_t leading_names = 4;

// Lists the settings that shoal made, to tell them from the user's.
constexpr std::string_view own_settings = "SHOAL_SET_THREADS";

bool is_set_by_user(const os::Variables& variables, std::string_view name) {
  const std::string_view value = value_of(variables, name);
  const auto own = os::split(value_of(variables, own_settings));
  return !value.empty() && std::ranges::find(own, fmt::format("{}={}", name, value)) == own.end();
}

// OpenMP allows a list, with a number for each level of nesting.
std::optional<int> threads_in(std::string_view value) {
  const auto levels = os::split(value, ", ");
  const auto threads = levels.empty() ? std::nullopt : os::parse_integer<int>(levels[0]);
  return threads > 0 ? threads : std::nullopt;
}

std::optional<int> users_choice(const os::Variables& variables) {
  for (const std::string_view name : std::span(names).first(leading_names)) {
    const auto threads = threads_in(value_of(variables, name));
    if (threads && is_set_by_user(variables, name)) return threads;
  }
  return std::nullopt;
}

struct Library {
  std::string_view variable;
  std::string_view file;  ///< Part of its file's name.
  const char* getter;
  const char* setter;
};

// NumPy's and SciPy's wheels rename OpenBLAS's symbols.
constexpr std::array<Library, 9> libraries{{
    {"OMP_NUM_THREADS", "omp", "omp_get_max_threads", "omp_set_num_threads"},
    {"MKL_NUM_THREADS", "mkl", "MKL_Get_Max_Threads", "MKL_Set_Num_Threads"},
    {"OPENBLAS_NUM_THREADS", "blas", "openblas_get_num_threads", "openblas_set_num_threads"},
    {"OPENBLAS_NUM_THREADS", "blas", "openblas_get_num_threads64_", "openblas_set_num_threads64_"},
    {"OPENBLAS_NUM_THREADS", "blas", "scipy_openblas_get_num_threads",
     "scipy_openblas_set_num_threads"},
    {"OPENBLAS_NUM_THREADS", "blas", "scipy_openblas_get_num_threads64_",
     "scipy_openblas_set_num_threads64_"},
    {"BLIS_NUM_THREADS", "blis", "bli_thread_get_num_threads", "bli_thread_set_num_threads"},
    {"BLIS_NUM_THREADS", "blas", "bli_thread_get_num_threads", "bli_thread_set_num_threads"},
    {"OPENCV_FOR_THREADS_NUM", "opencv_core", "_ZN2cv13getNumThreadsEv", "_ZN2cv13setNumThreadsEi"},
}};

// The program itself has no path, and may have the library linked in.
bool may_hold(std::string_view path, std::string_view library) {
  return path.empty() || path.find(library, path.rfind('/') + 1) != std::string_view::npos;
}

void tell(const Library& library, const os::Library& loaded, int threads, bool exactly) {
  // BLIS takes 64 bits. The others read the lower 32 of the same register.
  auto* get = loaded.function<int()>(library.getter);
  auto* set = loaded.function<void(std::int64_t)>(library.setter);
  if (get != nullptr && set != nullptr && (exactly || get() > threads)) set(threads);
}

}  // namespace

int thread_share(std::span<const os::CpuMask> masks, std::size_t rank, std::optional<int> quota) {
  double worth = 0;
  for (std::size_t cpu = 0; cpu < masks[rank].size(); ++cpu) {
    if (!masks[rank][cpu]) continue;
    worth += 1.0 / static_cast<double>(
                       std::ranges::count_if(masks, [&](const auto& mask) { return mask[cpu]; }));
  }
  int threads = static_cast<int>(worth + 1e-6);
  if (quota) threads = std::min(threads, *quota / static_cast<int>(masks.size()));
  return std::max(threads, 1);
}

int guess_share(const NodeCpus& cpus, int ranks) {
  const int of_all = cpus.of_launcher > cpus.allowed
                         ? std::min(cpus.of_launcher, cpus.quota.value_or(cpus.of_launcher))
                         : cpus.usable;
  return std::clamp(of_all / ranks, 1, cpus.usable);
}

int own_cpus() {
  const os::Variables variables = os::environment();
  const int usable = os::usable_cpus();
  if (const auto share = threads_in(value_of(variables, share_variable)))
    return std::clamp(*share, 1, usable);
  try {
    const Placement place = detect(variables, std::nullopt, os::process_id());
    if (place.local_size == 1) return usable;
    const auto count_of = [](int pid) { return static_cast<int>(os::allowed_cpus(pid).count()); };
    int of_launcher = count_of(launcher_process(place, variables));
    // Slurm's own process is not confined to the job's part of the node.
    if (place.launcher == Launcher::slurm) {
      of_launcher = threads_in(value_of(variables, "SLURM_CPUS_ON_NODE")).value_or(of_launcher);
      const auto own = threads_in(value_of(variables, "SLURM_CPUS_PER_TASK"));
      if (own) return std::clamp(*own, 1, usable);
    }
    return guess_share({usable, count_of(0), of_launcher, os::cgroup_cpu_quota()},
                       place.local_size);
  } catch (const Error&) {  // It is for setup() to complain of a launcher's variables.
    return usable;
  }
}

std::span<const std::string_view> thread_variables() { return names; }

ThreadPlan plan_threads(const os::Variables& variables, std::optional<int> argument,
                        std::optional<int> share) {
  using Source = ThreadPlan::Source;
  const std::optional<int> users = users_choice(variables);
  if (!argument && !share)
    return {.threads = users ? users : threads_in(value_of(variables, names[0]))};
  const int threads = argument.value_or(users.value_or(share.value_or(1)));
  ThreadPlan plan{.source = users ? Source::user : Source::share, .threads = threads};
  if (argument) plan.source = Source::argument;
  // A library may run fewer only because of the launcher's share, which the user has since
  // replaced.
  plan.exact = argument || (users && !value_of(variables, own_settings).empty());

  const std::string value = std::to_string(threads);
  std::string settings;
  for (const std::string_view name : names) {
    if (!argument && is_set_by_user(variables, name)) continue;
    settings += fmt::format("{}={} ", name, value);
    if (argument || value_of(variables, name) != value) plan.changes.emplace(name, value);
  }
  plan.changes.emplace(own_settings, settings);
  return plan;
}

void apply(const ThreadPlan& plan) {
  if (!plan.threads || plan.changes.empty()) return;
  os::set_variables(plan.changes);
  const std::vector<std::string> files = os::loaded_libraries();
  for (const Library& library : libraries) {
    if (!plan.changes.contains(library.variable)) continue;
    for (const std::string& path : files) {
      if (may_hold(path, library.file))
        tell(library, os::Library::loaded(path), *plan.threads, plan.exact);
    }
  }
}

void prepare_to_fork() {
  constexpr int omp_pause_soft = 1;
  for (const std::string& path : os::loaded_libraries()) {
    if (!may_hold(path, "gomp")) continue;
    if (auto* pause = os::Library::loaded(path).function<int(int)>("omp_pause_resource_all")) {
      pause(omp_pause_soft);
    }
  }
}

}  // namespace shoal::env
